"""Column type inference, encoding and decoding of tables."""
