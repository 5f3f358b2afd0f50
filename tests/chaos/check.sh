# The test suite of the chaos project. tests/NAME.t passes if src/NAME.txt starts with "ok".
# One more test requires the files in ports/ to be distinct.
awk -v report="${COCKPIT_JUNIT:-/dev/null}" '
function report_result(file, name, passed) {
    printf "<testcase file=\"%s\" classname=\"suite\" name=\"%s\">%s</testcase>\n", file, name, passed ? "" : "<failure/>" > report
    if (!passed) { print "FAILED " name; failed = 1 }
}
function read_first_line(file,    line) { getline line < file; close(file); return line }
BEGIN {
    print "<testsuite>" > report
    for (i = 1; i < ARGC; i++) {
        if (ARGV[i] ~ /^ports/) { duplicate_count += port_counts[read_first_line(ARGV[i])]++; continue }
        name = substr(ARGV[i], 7, length(ARGV[i]) - 8)
        report_result(ARGV[i], name, read_first_line("src/" name ".txt") ~ /^ok/)
    }
    report_result("ports", "distinct", !duplicate_count)
    print "</testsuite>" > report
    exit failed
}' tests/*.t ports/*
