"""Apply a model to a slide or a cohort."""
