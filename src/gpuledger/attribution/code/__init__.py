"""Books operations to the operator, the module and the function that launched them."""
