"""What users get back: fits, posteriors, predictions, summaries and pictures."""
