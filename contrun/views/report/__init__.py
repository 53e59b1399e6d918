"""`contrun report`: what goes on the page of a run or a sweep."""
