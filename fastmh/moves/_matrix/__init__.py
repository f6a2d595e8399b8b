"""The move of `models.Finite`, which draws from its proposal matrix."""
