"""Reports, exports, comparisons and advice, built from verified evidence."""
