"""Give each slide its label and patient."""
