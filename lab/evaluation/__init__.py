"""Pure evaluation of captures: health, exposures, hooks, attempts, verdict and diagnosis."""
