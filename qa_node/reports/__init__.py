"""An Assessment as a Structured Report, as JSON and as CSV."""
