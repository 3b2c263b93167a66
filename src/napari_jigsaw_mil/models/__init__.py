"""Networks that turn a bag of features into a prediction and its maps."""
