"""Research, planning, approval, triage, replanning and verification."""
