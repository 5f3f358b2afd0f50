"""`cockpit demo`: a real run on a small project that needs refactoring, with codemods as workers."""
