"""Host loops that validate inputs and check results: likelihoods, samples and imputation."""
