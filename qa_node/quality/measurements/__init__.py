"""The measurements. Each returns a number with a unit, or raises NotMeasurable. None of them knows a limit."""
