"""Git operations: the user's repository, trees and commits, submodules, and applying a run."""
