"""Building blocks of encoders and heads: attention, dropout, packing, LSTM and CRF."""
