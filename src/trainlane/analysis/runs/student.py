"""Student's t, for intervals from a few repeats."""

# At 97.5%, by degrees of freedom.
_T = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 7: 2.36, 8: 2.31, 10: 2.23, 15: 2.13, 30: 2.04}


def t_95(freedom: int) -> float:
    """Return half the width of a 95% interval, in standard errors. Between the table's rows it errs wide."""
    return _T[max(known for known in _T if known <= freedom)]
