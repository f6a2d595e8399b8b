"""The count from which chains are *many*: each is then short, and they are judged and stored as a crowd."""

# From here on, the scatter between chains gives an error to 2%, and a correlation across them to 0.03.
MANY_CHAINS = 1000
