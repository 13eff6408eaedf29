"""From a study to its phase plan, its subtraction and its breasts."""
