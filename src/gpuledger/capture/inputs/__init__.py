"""All that a capture may depend on beside its config: files, packages and variables. Nothing is learned by spying."""
