"""The `model` agent: any LiteLLM model, in a tool loop."""
