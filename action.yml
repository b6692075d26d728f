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
          cargo install --locked --path "$GITHUB_ACTION_PATH" --root "$RUNNER_TEMP/vramgate-tool"
          echo "$RUNNER_TEMP/vramgate-tool/bin" >>"$GITHUB_PATH"
        fi

    - name: Run the scenarios
      shell: bash
      env:
        VRAMGATE_ROOT: ${{ inputs.root }}
        VRAMGATE_SKIP: ${{ inputs.skip }}
        VRAMGATE_RIG: ${{ inputs.rig }}
        FILTERS: ${{ inputs.filters }}
        ARTIFACT: ${{ inputs.artifact }}
      run: |
        out="$RUNNER_TEMP/vramgate-out"
        rm -rf "$out" && mkdir -p "$out"
        read -r -d '' -a words <<<"$FILTERS" || true
        status=0
        vramgate run --strict --json "$out/report.json" --junit "$out/report.xml" \
          --markdown "$out/report.md" --html "$out/report.html" --record "$out/recordings" \
          -- "${words[@]}" || status=$?
        if [ -d "$VRAMGATE_ROOT/snapshots" ]; then
          (cd "$VRAMGATE_ROOT" && find snapshots -name '*.snap.new' -exec cp --parents -t "$out" {} +)
        fi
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
