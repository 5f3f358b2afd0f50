"""Tests that each runner's results get ids with their file or package, and their subtest or parameter."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cockpit_tui.checks import test_reports
from cockpit_tui.process import import_redirection

# A directory in which jest, mocha and vitest are installed.
NODE_MODULES = Path(os.environ.get("COCKPIT_TEST_NODE_MODULES", "/nonexistent"))
PYTEST = f"{sys.executable} -m pytest -q -p no:cacheprovider"
NODE_IMPORT = "const {test, describe} = require('node:test');\n"
JS_TESTS = "describe('cart', () => { it('adds', () => {}); it.skip('is slow', () => {}); });\n"
JS_FAILING_TESTS = "describe('cart', () => { it('adds', () => { throw new Error('no'); }); });\n"
# The suite replaces PATH and HOME for each test, so the toolchains are located on import.
TOOLCHAIN_PATHS = {name: shutil.which(name) for name in ("node", "go", "cargo", "rustc", "ctest", "cc", "ld")}
GO_CACHE = os.environ.get("GOCACHE")
RUSTUP_HOME = os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))


def require_program(name):
    return pytest.mark.skipif(not TOOLCHAIN_PATHS[name], reason=f"{name} is not installed")


@pytest.fixture
def collect_results(tmp_path):
    """A function that writes `files` into a checkout, runs `command` there, and returns its `TestResults`."""

    def run_command(command, files):
        checkout, site = tmp_path / "files", tmp_path / "site"
        for name, text in {"README": "", **files}.items():
            (checkout / name).parent.mkdir(parents=True, exist_ok=True)
            (checkout / name).write_text(text)
        site.mkdir()
        shutil.copy(import_redirection.__file__, site / "sitecustomize.py")
        collector = test_reports.TestReportCollector(command, checkout, tmp_path / "tmp")
        env = os.environ | collector.build_environment() | {"PYTHONPATH": str(site), "COCKPIT_CHECKOUT": str(checkout)}
        env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "RUSTUP_HOME": RUSTUP_HOME, "PATH": f"{site}:{env['PATH']}"}
        for name, path in TOOLCHAIN_PATHS.items():
            (site / name).symlink_to(path or name)
        argv = ["/bin/sh", "-c", collector.build_shell_command()]
        process = subprocess.run(argv, cwd=checkout, env=env, stdout=subprocess.PIPE, text=True)
        for line in process.stdout.splitlines(keepends=True):
            collector.output_parser(line)
        print(process.stdout)
        return collector.collect_results(process.stdout, command_passed=process.returncode == 0)

    return run_command


def test_pytest_reports_subtests_parameters_and_collection_failures(collect_results):
    source = (
        "import pytest\n"
        "def test_totals(subtests):\n"
        "    for count in (1, 2):\n"
        "        with subtests.test('total', count=count):\n"
        "            assert count == 1\n"
        "@pytest.mark.parametrize('name', ['app.js'])\n"
        "def test_file(name):\n    assert False\n"
        "@pytest.mark.skipif('DATABASE_URL' != '', reason='no database')\n"
        "def test_query():\n    pass\n"
    )
    results = collect_results(PYTEST, {"tests/test_a.py": source, "tests/test_b.py": "import missing\n"})
    assert results.outcomes == {
        "tests/test_a.py::test_totals[total, count=1]": "passed",
        "tests/test_a.py::test_totals[total, count=2]": "failed",
        "tests/test_a.py::test_totals": "failed",
        "tests/test_a.py::test_file[app.js]": "failed",
        "tests/test_a.py::test_query": "skipped",
        "tests/test_b.py": "unloadable",
    }
    assert "DATABASE_URL" in results.messages["tests/test_a.py::test_query"]


def test_each_pytest_run_of_a_command_is_reported_but_no_nested_run(collect_results):
    nested_run = f"import os\ndef test_outer():\n    assert os.system('{PYTEST} inner.py')\n"
    files = {"a/test_a.py": nested_run, "a/inner.py": "def test_inner():\n    assert False\n"}
    files["b/test_a.py"] = "def test_outer():\n    assert False\n"
    results = collect_results(f"(cd a && {PYTEST}) && cd b && {PYTEST}", files)
    assert results.outcomes == {"a/test_a.py::test_outer": "passed", "b/test_a.py::test_outer": "failed"}


def test_pytest_is_read_from_junit_if_the_command_replaces_pythonpath(collect_results):
    results = collect_results(f"PYTHONPATH=src {PYTEST}", {"test_a.py": "def test_a():\n    pass\n"})
    assert results.outcomes == {"test_a.py::test_a": "passed"}


def test_unittest_reports_files_and_subtests_without_verbose_output(collect_results):
    source = (
        "import unittest\nclass Cart(unittest.TestCase):\n"
        "    def test_adds(self):\n        pass\n"
        "    @unittest.skip('slow')\n    def test_slow(self):\n        pass\n"
        "    def test_totals(self):\n"
        "        for count in (1, 2):\n"
        "            with self.subTest(count=count):\n                assert count == 1\n"
    )
    results = collect_results(f"{sys.executable} -m unittest", {"test_a.py": source, "test_b.py": "import missing\n"})
    assert results.outcomes == {
        "test_a.py::Cart::test_adds": "passed",
        "test_a.py::Cart::test_slow": "skipped",
        "test_a.py::Cart::test_totals[count=1]": "passed",
        "test_a.py::Cart::test_totals[count=2]": "failed",
        "test_a.py::Cart::test_totals": "failed",
        "test_b.py": "unloadable",
    }


@require_program("node")
@pytest.mark.parametrize("options", ["", "--test-reporter=dot", "--test-isolation=none"])
def test_node_reports_files_and_subtests_with_any_reporter(collect_results, options):
    files = {
        "a.test.js": NODE_IMPORT + "describe('cart', () => { test('adds', () => {}); test.skip('is slow'); });\n",
        "b.test.js": NODE_IMPORT + "test('loads app.js', (t) => t.test('twice', () => { throw 1; }));\n",
        "c.test.js": "require('./missing');\n",
    }
    assert collect_results(f"node --test {options}", files).outcomes == {
        "a.test.js::cart > adds": "passed",
        "a.test.js::cart > is slow": "skipped",
        "b.test.js::loads app.js > twice": "failed",
        "b.test.js::loads app.js": "failed",
        "c.test.js": "unloadable",
    }


@require_program("node")
def test_failing_test_does_not_mask_another_of_the_same_name_in_its_file(collect_results):
    source = NODE_IMPORT + "test('adds', () => { throw 1; });\ntest('adds', () => {});\n"
    results = collect_results("node --test", {"a.test.js": source})
    assert results.outcomes == {"a.test.js::adds": "failed", "a.test.js::adds[#2]": "passed"}


@pytest.mark.skipif(not NODE_MODULES.is_dir(), reason="COCKPIT_TEST_NODE_MODULES is not set")
@pytest.mark.parametrize(
    "command",
    [
        "jest",
        "mocha '*.test.js'",
        "mocha --no-warnings '*.test.js'",
        "vitest run --globals",
        'vitest run --globals --reporter=junit --outputFile.junit="$COCKPIT_JUNIT"',
    ],
)
def test_javascript_runner_reports_files_and_suites(collect_results, command):
    files = {"package.json": "{}", "a.test.js": JS_TESTS, "b.test.js": JS_FAILING_TESTS}
    expected_outcomes = {
        "a.test.js::cart > adds": "passed",
        "a.test.js::cart > is slow": "skipped",
        "b.test.js::cart > adds": "failed",
    }
    if not command.startswith("mocha"):  # mocha runs no test if a file fails to load
        files["c.test.js"] = "throw new Error('no');\n"
        expected_outcomes["c.test.js"] = "unloadable"
    assert collect_results(f"{NODE_MODULES}/.bin/{command}", files).outcomes == expected_outcomes


@require_program("go")
@pytest.mark.skipif(not GO_CACHE, reason="GOCACHE is not set, and compiling the standard library takes a minute")
@pytest.mark.parametrize("options", ["", "-json"])
def test_go_reports_packages_subtests_and_build_failures(collect_results, monkeypatch, options):
    monkeypatch.setenv("GOCACHE", GO_CACHE)
    header = 'package p\nimport "testing"\n'
    files = {
        "go.mod": "module shop\ngo 1.20\n",
        "a/a_test.go": header + 'func TestAdd(t *testing.T) { t.Run("one", func(t *testing.T) { t.Skip("NO_DB") }) }\n',
        "b/b_test.go": header + "func TestAdd(t *testing.T) { t.Fail() }\n",
        "c/c_test.go": header + "func TestAdd(t *testing.T) { missing() }\n",
    }
    results = collect_results(f"go list ./... && go test {options} ./...", files)
    assert results.outcomes == {
        "shop/a::TestAdd": "passed",
        "shop/a::TestAdd/one": "skipped",
        "shop/b::TestAdd": "failed",
        "shop/c": "unloadable",
    }
    assert "NO_DB" in results.messages["shop/a::TestAdd/one"]


@pytest.mark.parametrize(
    ("output", "expected_outcomes"),
    [
        (
            "--- PASS: TestA (0.00s)\n    --- SKIP: TestA/x (0.00s)\nok  \tshop/a\t0.1s\n"
            "--- FAIL: TestA (1s)\nFAIL\tshop/b\t1s\nFAIL\tshop/c [build failed]\n",
            {
                "shop/a::TestA": "passed",
                "shop/a::TestA/x": "skipped",
                "shop/b::TestA": "failed",
                "shop/c": "unloadable",
            },
        ),
        (
            '{"Action":"pass","Package":"a","Test":"TestA"}\n{"Action":"fail","Package":"b"}\n'
            '{"Action":"pass","Package":"a"}\n',
            {"a::TestA": "passed", "b": "unloadable"},
        ),
        (
            "test boom - should panic ... FAILED\n   Doc-tests shop\ntest src/lib.rs - f (line 3) ... ok\n",
            {"::boom": "failed", "shop::src/lib.rs - f": "passed"},
        ),
        (
            "test_a (t.A.test_a) ... a warning\nok\ntest_b (t.A)\nIts docstring ... skipped 'no'\n"
            "test_c (t.A.test_c) ... FAIL\n\nFAIL: test_c (t.A.test_c)\n",
            {"::t.A.test_a": "passed", "::t.A.test_b": "skipped", "::t.A.test_c": "failed"},
        ),
        (
            "ok 1 - adds # time=3ms\nok 2 - slow # SKIP\nnot ok 3 - loads app.js\n",
            {"::adds": "passed", "::slow": "skipped", "::loads app.js": "failed"},
        ),
    ],
    ids=["go", "go_json", "cargo", "unittest", "tap"],
)
def test_output_is_parsed_if_there_is_no_report(collect_results, output, expected_outcomes):
    assert collect_results("cat output.txt; false", {"output.txt": output}).outcomes == expected_outcomes


@require_program("cargo")
def test_cargo_reports_each_test_binary(collect_results):
    files = {
        "Cargo.toml": '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n[lib]\ndoctest = false\n',
        "src/lib.rs": "#[test]\nfn adds() {}\n#[test]\n#[ignore]\nfn slow() {}\n",
        "tests/api.rs": '#[test]\nfn adds() { panic!("NO_DB") }\n',
    }
    results = collect_results("cargo test --offline --no-fail-fast", files)
    assert results.outcomes == {
        "src/lib.rs::shop::adds": "passed",
        "src/lib.rs::shop::slow": "skipped",
        "tests/api.rs::api::adds": "failed",
    }
    assert "NO_DB" in results.messages["tests/api.rs::api::adds"]


@require_program("ctest")
@pytest.mark.parametrize("options", ["", '--output-junit "$COCKPIT_JUNIT"'])
def test_ctest_reports_each_test(collect_results, options):
    tests = "add_test(adds true)\nadd_test(lints.js false)\nadd_test(slow true)\n"
    files = {"CTestTestfile.cmake": f"{tests}set_tests_properties(slow PROPERTIES DISABLED ON)\n"}
    results = collect_results(f"ctest {options}", files)
    assert results.outcomes == {"::adds": "passed", "::lints.js": "failed", "::slow": "skipped"}


@pytest.mark.parametrize(
    ("runner", "path", "report", "expected_outcomes"),
    [
        (
            "mvn",
            "core/target/surefire-reports/TEST-shop.CartTest.xml",
            '<testsuite><testcase classname="shop.CartTest" name="adds(int)[2]"><flakyFailure/></testcase></testsuite>',
            {"core::shop.CartTest::adds(int)[2]": "passed"},
        ),
        (
            "gradlew",
            "build/test-results/test/TEST-shop.CartTest.xml",
            '<testsuite><testcase classname="shop.CartTest" name="loads app.js"><failure/></testcase></testsuite>',
            {"shop.CartTest::loads app.js": "failed"},
        ),
        (
            "phpunit",
            "$COCKPIT_JUNIT",
            '<testsuites><testsuite><testsuite file="tests/CartTest.php">'
            '<testcase classname="CartTest" name="testAdds#1"><skipped/></testcase>'
            "</testsuite></testsuite></testsuites>",
            {"tests/CartTest.php::CartTest::testAdds#1": "skipped"},
        ),
        (
            "rspec",
            "out/rspec.xml",
            '<testsuite><testcase classname="spec.cart_spec" name="adds" file="./spec/cart_spec.rb"/></testsuite>',
            {"spec/cart_spec.rb::spec.cart_spec::adds": "passed"},
        ),
        (
            "dotnet",
            "Shop.Tests/TestResults/run.trx",
            '<TestRun xmlns="urn:trx"><UnitTestResult testName="Shop.Cart.Adds(n: 1)" outcome="Failed"/></TestRun>',
            {"Shop.Tests::Shop.Cart.Adds(n: 1)": "failed"},
        ),
    ],
)
def test_xml_report_is_found_and_read(collect_results, runner, path, report, expected_outcomes):
    script = f'mkdir -p "$(dirname "{path}")"; cp report.txt "{path}"; touch -t 209901010000 "{path}"'
    command = f"sh {runner} --out {path}" if runner == "rspec" else f"sh {runner}"
    assert collect_results(command, {runner: script, "report.txt": report}).outcomes == expected_outcomes


def test_committed_report_is_not_read(collect_results):
    files = {"junit.xml": '<testsuite><testcase name="adds"/></testsuite>'}
    assert collect_results("test -f junit.xml", files).outcomes == {}
