"""The `sitecustomize` of every sandboxed Python, which redirects imports from the user's repository to the checkout.

It runs in the project's Python, which may be as old as 3.7, so it uses only `os`, `sys` and that version's syntax.
"""

import os
import sys


def map_path_to_checkout(path: str, repository_root: str, checkout_directory: str) -> str:
    """Return the checkout's equivalent of `path` if it is source code in `repository_root`, and otherwise `path`."""
    real_path = os.path.realpath(path) + os.sep
    excluded_prefixes = tuple(
        os.path.realpath(directory) + os.sep for directory in (checkout_directory, sys.prefix, sys.base_prefix)
    )
    if not real_path.startswith(repository_root + os.sep):
        return path
    if real_path.startswith(excluded_prefixes) or "site-packages" in real_path:
        return path
    return os.path.normpath(checkout_directory + real_path[len(repository_root) :])


def redirect_editable_installs(repository_root: str, checkout_directory: str) -> None:
    """Point editable installs at the checkout: .pth entries, and the finders of setuptools and `editables`."""

    def map_path(path: str) -> str:
        return map_path_to_checkout(path, repository_root, checkout_directory)

    sys.path[:] = [map_path(entry) for entry in sys.path]
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__") or name == "editables.redirector":
            finder = getattr(module, "RedirectingFinder", module)
            for attribute in ("MAPPING", "_redirections"):
                path_by_package = getattr(finder, attribute, {})
                path_by_package.update({package: map_path(path) for package, path in path_by_package.items()})
            for directories in getattr(finder, "NAMESPACES", {}).values():
                directories[:] = [map_path(directory) for directory in directories]


def prioritize_checkout_sources(checkout_directory: str) -> None:
    """Put the checkout's code on `sys.path` before any installed copy, such as one from `pip install .` in setup."""
    site_directories = [entry for entry in sys.path if entry.endswith("-packages")]
    index = sys.path.index(site_directories[0]) if site_directories else len(sys.path)
    source_directory = os.path.join(checkout_directory, "src")
    module_names = [name for name in os.listdir(checkout_directory) if is_importable(checkout_directory, name)]
    if os.path.isdir(source_directory) and not os.path.exists(os.path.join(source_directory, "__init__.py")):
        sys.path.insert(index, source_directory)
    elif any(is_importable(directory, name) for name in module_names for directory in site_directories):
        sys.path.insert(index, checkout_directory)


def is_importable(directory: str, name: str) -> bool:
    """Return whether the entry `name` of `directory` is a module or a package."""
    return os.path.exists(os.path.join(directory, name if name.endswith(".py") else name + "/__init__.py"))


def import_shadowed_sitecustomize() -> None:
    """Import the `sitecustomize` that this file shadows, if there is one."""
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    current_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = current_module


def install_test_reporter(reports_directory: str) -> None:
    """Load the reporter that a check's executor put next to `reports_directory`."""
    path = os.path.join(os.path.dirname(reports_directory), "python_reporter.py")
    if os.access(path, os.R_OK):
        module = sys.modules["cockpit_test_reporter"] = type(sys)("cockpit_test_reporter")
        with open(path, "rb") as file:
            exec(compile(file.read(), path, "exec"), module.__dict__)
        module.install_reporter()


def main() -> None:
    repository_root = os.environ.get("COCKPIT_REPOSITORY")
    checkout_directory = os.environ.get("COCKPIT_CHECKOUT")
    # Cockpit's child programs must import the installed Cockpit, even when the project is Cockpit itself.
    arguments = getattr(sys, "orig_argv", [])[1:5]
    is_cockpit_program = any("cockpit_tui" in argument for argument in arguments if not argument.endswith(".py"))
    if repository_root and checkout_directory and not is_cockpit_program:
        redirect_editable_installs(repository_root, checkout_directory)
        if os.access(checkout_directory, os.R_OK):
            prioritize_checkout_sources(checkout_directory)
    if "COCKPIT_TEST_REPORTS" in os.environ:
        install_test_reporter(os.environ["COCKPIT_TEST_REPORTS"])
    import_shadowed_sitecustomize()


if __name__ == "sitecustomize":
    main()
