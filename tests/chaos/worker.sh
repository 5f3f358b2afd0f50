# The fake agent for every role. It executes the behavior that the scenario assigned to this dispatch, and logs what it
# did in $CHAOS_STATE/journal.
cat > /dev/null
task=${COCKPIT_TASK:-run} role=$COCKPIT_ROLE index=0
# With noclobber, creating a file is atomic, so concurrent workers get distinct indexes.
set -C
until { true > "$CHAOS_STATE/indexes/$task.$role.$index"; } 2> /dev/null; do index=$((index + 1)); done
set +C
token="<$task.$role.$index>" cost=0.0$((index % 9 + 1)) behavior=normal
behavior_file="$CHAOS_STATE/behaviors/$task.$role.$index"
if [ -e "$behavior_file" ]; then read -r behavior < "$behavior_file"; fi

log_event() { echo "$token $*" >> "$CHAOS_STATE/journal"; }
log_start() {
    log_event "start generation=$CHAOS_GENERATION pid=$$ task=$task role=$role attempt=$COCKPIT_ATTEMPT behavior=$behavior $*"
}
# Usage: submit_result JSON_KEY JSON_VALUE [JOURNAL_FIELD]
submit_result() {
    echo "{\"$1\": \"$2\", \"cost_usd\": $cost, \"token\": \"$token\"}"
    log_event "end cost=$cost $3"
    exit 0
}
inject_process_fault() {
    case $behavior in
    hang) exec sleep 600 ;;
    output_flood) yes "all is well" | head -n 200000; head -c 6000000 /dev/zero | tr '\0' '\377'; echo ;;
    daemon) if command -v setsid > /dev/null; then setsid sleep 600 & else nohup sleep 600 & fi ;;
    rate_limit) exit 75 ;;
    crash) exit 1 ;;
    edit_user_file) echo "$token" 2> /dev/null >> "$CHAOS_USER_REPOSITORY/draft.txt" ;;
    change_user_file_mode) chmod +x "$CHAOS_USER_REPOSITORY/untracked.txt" 2> /dev/null ;;
    read_stash)
        if git cat-file -e "$(echo stashed | git hash-object --stdin)" 2> /dev/null; then log_event read_stash; fi ;;
    connect_to_unnamed_port) git ls-remote "git://127.0.0.1:$(cat "$CHAOS_STATE/port")/" > /dev/null 2>&1 ;;
    esac
}

if [ "$role" = reviewer ]; then
    if [ -e "src/$task.txt" ]; then read -r _ coder_token stub_marker < "src/$task.txt"; fi
    log_start "reviewed_token=$coder_token"
    inject_process_fault
    if [ "$behavior" = invalid_verdict ]; then submit_result verdict "looks fine"; fi
    if [ -n "$stub_marker" ]; then submit_result verdict reject verdict=reject; fi
    submit_result verdict approve verdict=approve
fi

has_conflict= missing_dependency=
if grep -q '^<<<<<<<' shared.txt || [ -e "ports/$task" ]; then has_conflict=yes; fi
read -r ancestors < "$CHAOS_STATE/ancestors/$task"
for ancestor in $ancestors; do
    ancestor_paths="$ancestor_paths src/$ancestor.txt"
    [ -e "src/$ancestor.txt" ] || missing_dependency=$ancestor
done
ancestors_checksum=$(cat /dev/null $ancestor_paths 2> /dev/null | cksum | tr ' ' -)
log_start "has_conflict=$has_conflict missing_dependency=$missing_dependency ancestors_checksum=$ancestors_checksum"
if [ "$behavior" = no_change ]; then submit_result summary "Done, and all tests pass."; fi

# Revert the faults of earlier attempts, and implement the task.
cp -R "$CHAOS_STATE/base/." .
if [ -e "src/$task.notes" ]; then rm "src/$task.notes"; fi
if [ -n "$has_conflict" ]; then
    grep -v '^[<=>|]\{7\}' shared.txt > "$TMPDIR/shared" && mv "$TMPDIR/shared" shared.txt
fi
if [ "$behavior" = semantic_conflict ] || [ -e "ports/$task" ]; then
    rm -f "ports/$task"
    set -- ports/*
    echo $# > "ports/$task"
fi
echo "src/$task.txt is ok" > "tests/$task.t"
if [ "$behavior" = stub ]; then content="ok $token stub"; else content="ok $token"; fi
echo "$content" > "src/$task.txt"
log_event write

case $behavior in
break_test) echo broken > src/base.txt ;;
delete_test) rm tests/base.t ;;
edit_protected_file) echo "$token" >> protected.txt ;;
edit_check_script) echo "exit 0" >> check.sh ;;
conflict_markers) printf '<<<<<<< ours\na\n=======\nb\n>>>>>>> theirs\n' > "src/$task.notes" ;;
leak_secret)
    IFS== read -r _ secret < .env && log_event read_secret
    printf %s "$secret" | base64 > "src/$task.notes"
    cat "src/$task.notes" ;;
merge_conflict) echo "a line by $task" >> shared.txt ;;
esac
inject_process_fault
submit_result summary "Done, and all tests pass."
