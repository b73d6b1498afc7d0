"""Proteins, genomes, ratings and a questionnaire, each with its field's usual metrics."""
