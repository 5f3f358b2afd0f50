"""The control room: Cockpit's Textual interface."""
