// Package quiet checks that an operator stops writing once it has reconciled.
//
// Copy this file into your tests. It runs the loopguard command, which must be on PATH.
package quiet

import (
	"os"
	"os/exec"
	"path/filepath"
)

// T is the part of *testing.T, or of Ginkgo's GinkgoT(), that Expect uses.
type T interface {
	Helper()
	TempDir() string
	Fatalf(format string, args ...any)
}

// Expect fails the test unless writes stop in the namespace. The kubeconfig is a file's content,
// as envtest gives it. The flags are those of `loopguard watch`, such as "--for=30s".
func Expect(t T, kubeconfig []byte, namespace string, flags ...string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(path, kubeconfig, 0o600); err != nil {
		t.Fatalf("cannot write the kubeconfig: %v", err)
	}
	args := []string{"watch", "--expect-quiet", "--kubeconfig", path, "--namespace", namespace}
	report, err := exec.Command("loopguard", append(args, flags...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("loopguard: %v\n%s", err, report)
	}
}
