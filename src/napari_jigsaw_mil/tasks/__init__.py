"""What is predicted. Each kind of task has one file, which answers for it."""
