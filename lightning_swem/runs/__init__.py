"""From settings to a saved model: what the commands, recipes, studies and the estimator share."""
