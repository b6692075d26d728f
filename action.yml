name: vramgate
description: Gate GPU memory behaviour, and hand back the reports, recordings and pending snapshots.

inputs:
  root:
    description: The folder that holds `cases` and `snapshots`.
    default: .
  filters:
    description: Run only scenarios whose name contains one of these, with spaces between them.
    default: ""
  skip:
    description: Leave out scenarios whose name contains one of these, with commas between them.
    default: ""
  rig:
    description: auto, real, folded or sim.
    default: auto
  against:
    description: A git revision to measure and use in place of snapshots, such as the pull request's base.
    default: ""
  artifact:
    description: The name of the uploaded artifact. Each job of a matrix needs its own.
    default: vramgate

runs:
  using: composite
  steps:
    - name: Build vramgate, unless it is installed
      shell: bash
      run: |
        if ! command -v vramgate >/dev/null; then
          if ! command -v cargo >/dev/null; then
            echo "::error::install vramgate's wheel, or Rust 1.95 or later, before this action"
            exit 1
          fi
          # Inside the checkout, cargo would take it for a stray member of the user's workspace.
          rm -rf "$RUNNER_TEMP/vramgate-source" && mkdir -p "$RUNNER_TEMP/vramgate-source"
          tar -C "$GITHUB_ACTION_PATH" --exclude=./target --exclude=./.git -c . | tar -C "$RUNNER_TEMP/vramgate-source" -x
          cd "$RUNNER_TEMP/vramgate-source" || exit
          cargo install --locked --path . --root "$RUNNER_TEMP/vramgate-tool"
          echo "$RUNNER_TEMP/vramgate-tool/bin" >>"$GITHUB_PATH"
        fi

    - name: Run the scenarios
      shell: bash
      env:
        VRAMGATE_ROOT: ${{ inputs.root }}
        VRAMGATE_SKIP: ${{ inputs.skip }}
        VRAMGATE_RIG: ${{ inputs.rig }}
        VRAMGATE_AGAINST: ${{ inputs.against }}
        FILTERS: ${{ inputs.filters }}
        ARTIFACT: ${{ inputs.artifact }}
      run: |
        out="$RUNNER_TEMP/vramgate-out"
        rm -rf "$out" && mkdir -p "$out"
        read -r -d '' -a words <<<"$FILTERS" || true
        # actions/checkout fetches only the commit that it checks out.
        if [ -n "$VRAMGATE_AGAINST" ] && ! git -C "$VRAMGATE_ROOT" rev-parse -q --verify --end-of-options "$VRAMGATE_AGAINST^{commit}" >/dev/null; then
          depth=()
          [ "$(git -C "$VRAMGATE_ROOT" rev-parse --is-shallow-repository)" = false ] || depth=(--depth=1)
          if git -C "$VRAMGATE_ROOT" fetch -q "${depth[@]}" origin -- "${VRAMGATE_AGAINST#origin/}"; then
            VRAMGATE_AGAINST="$(git -C "$VRAMGATE_ROOT" rev-parse FETCH_HEAD)"
          fi
        fi
        status=0
        vramgate run --strict --json "$out/report.json" --junit "$out/report.xml" \
          --markdown "$out/report.md" --html "$out/report.html" --record "$out/recordings" \
          -- "${words[@]}" || status=$?
        if [ -d "$VRAMGATE_ROOT/snapshots" ]; then
          (cd "$VRAMGATE_ROOT" && find -L snapshots -name '*.snap.new' -exec cp --parents -t "$out" {} +)
        fi
        # upload-artifact refuses these characters. `vramgate accept` restores them.
        (cd "$out" && find . -depth -name '*[\":<>|*?]*' -print0 | while IFS= read -r -d '' path; do
          name="${path##*/}"
          for character in '"' : '<' '>' '|' '*' '?'; do
            name="${name//"$character"/$(printf %%%02X "'$character")}"
          done
          mv -- "$path" "${path%/*}/$name"
        done)
        if [ -f "$out/report.md" ]; then
          cat "$out/report.md" >>"$GITHUB_STEP_SUMMARY"
        fi
        if [ -d "$out/snapshots" ]; then
          cat >>"$GITHUB_STEP_SUMMARY" <<EOF

        If the new figures are intended, take them and commit. No GPU is needed:

            gh run download $GITHUB_RUN_ID --name $(printf %q "$ARTIFACT") --dir /tmp/vramgate-$GITHUB_RUN_ID
            vramgate accept --root $(printf %q "$VRAMGATE_ROOT") --from /tmp/vramgate-$GITHUB_RUN_ID
        EOF
        fi
        exit "$status"

    - name: Upload the reports, recordings and pending snapshots
      if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/vramgate-out
