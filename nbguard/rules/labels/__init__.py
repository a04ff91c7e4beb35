"""Labels that a loss has no class for, and inputs that binary cross-entropy refuses."""
