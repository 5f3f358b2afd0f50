"""Worker selection for dispatches: the router, the seat allocator and the budget."""
