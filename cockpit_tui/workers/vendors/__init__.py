"""The adapters for Claude Code, Codex, Gemini CLI and ACP agents, and their shared code."""
