name: Expect an operator to go quiet
description: Fails unless writes stop in a namespace. It needs loopguard on PATH, and a kubeconfig.
inputs:
  namespace:
    description: The namespace to check
    required: true
  for:
    description: How long nothing may be written
    default: 30s
  settle:
    description: How long writes may go on at first
    default: 2m
  junit:
    description: Where to write the result as JUnit XML
    default: quiet.xml
runs:
  using: composite
  steps:
    - shell: bash
      env:
        NAMESPACE: ${{ inputs.namespace }}
        FOR: ${{ inputs.for }}
        SETTLE: ${{ inputs.settle }}
        JUNIT: ${{ inputs.junit }}
      run: |
        loopguard watch --expect-quiet --namespace "$NAMESPACE" --for "$FOR" --settle "$SETTLE" \
          --junit "$JUNIT" --output markdown | tee --append "$GITHUB_STEP_SUMMARY"
