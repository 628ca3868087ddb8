"""The verbs that every model and every fit answers to."""
