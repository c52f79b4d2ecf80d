"""Linear-chain conditional random fields, for several heads at once."""
