"""Made-up traces in Nsight's real schema, for the example and the tests."""
