package repo

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// eachSourceFile parses every Go file below a folder of the checkout.
func eachSourceFile(t *testing.T, tree string, check func(path string, file *ast.File)) {
	found := 0
	harness.Must(t, filepath.WalkDir(harness.Source(tree), func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err == nil {
			found++
			check(path, file)
		}
		return err
	}))
	if found == 0 {
		t.Errorf("%s has no Go file", tree)
	}
}

// Each tree may import only the listed trees of ours, and so cannot reach any other indirectly.
func TestImportsKeepHostAndGuestApart(t *testing.T) {
	t.Parallel()
	shared := []string{"internal", "qrexec-services", "vm-side/archive", "vm-side/git", "vm-side/sandbox", "vm-side/folders", "vm-side/private", "vm-side/agentfile", "vm-side/devcontainer", "vm-side/lockfile", "vm-side/shelf", "vm-side/programs", "vm-side/socket", "vm-side/change", "vm-side/trial"}
	calls := []string{"internal", "qrexec-services/qrexec", "qrexec-services/mux", "qrexec-services/offer", "qrexec-services/approve", "qrexec-services/asker"}
	for tree, allowed := range map[string][]string{
		"internal":                 {"internal", "split-ssh/vaultconfig"},
		"policy":                   {"internal", "policy"},
		"dom0":                     {"internal", "policy", "dom0", "qrexec-services/qrexec", "qrexec-services/approve"},
		"split-ssh":                slices.Concat(calls, []string{"split-ssh"}),
		"qrexec-services":          {"internal", "qrexec-services"},
		"qrexec-services/qrexec":   {"internal"},
		"qrexec-services/approve":  {"internal"},
		"qrexec-services/mux":      {},
		"qrexec-services/gateway":  slices.Concat(calls, []string{"qrexec-services/gateway", "qrexec-services/gatewayproto", "qrexec-services/hosts", "qrexec-services/provider", "qrexec-services/registry", "qrexec-services/usage"}),
		"qrexec-services/runproto": {"internal", "qrexec-services/mux", "qrexec-services/usage"},
		"vm-side/archive":          {"internal", "qrexec-services/runproto", "vm-side/git"},
		"vm-side/agentfile":        shared,
		"vm-side/devcontainer":     shared,
		"vm-side/lockfile":         shared,
		"vm-side/change":           shared,
		"vm-side/folders":          shared,
		"vm-side/private":          shared,
		"vm-side/git":              shared,
		"vm-side/sandbox":          shared,
		"vm-side/programs":         shared,
		"vm-side/socket":           {},
		"vm-side/shelf":            {"internal"},
		"vm-side/trial":            shared,
		"vm-side/qubicle-guest":    slices.Concat(shared, []string{"split-ssh", "vm-side/guest"}),
		"vm-side/qubicle":          slices.Concat(shared, []string{"split-ssh", "vm-side/host"}),
		"vm-side/guest":            slices.Concat(shared, []string{"split-ssh", "vm-side/guest"}),
		"vm-side/host":             slices.Concat(shared, []string{"split-ssh", "dom0/prompt", "dom0/desktop", "vm-side/host"}),
	} {
		eachSourceFile(t, tree, func(path string, file *ast.File) {
			for _, imported := range file.Imports {
				name, ours := strings.CutPrefix(strings.Trim(imported.Path.Value, `"`), "qubicle/")
				isAllowed := slices.ContainsFunc(allowed, func(prefix string) bool { return strings.HasPrefix(name+"/", prefix+"/") })
				if ours && !isAllowed && !strings.HasSuffix(path, "_test.go") {
					t.Errorf("%s imports %s", path, name)
				}
			}
		})
	}
}

// The parsers of a dev container's files run only in a guest or a sandbox, and the slow ones nowhere.
func TestOnlyTheGuestImportsTheContainerLibraries(t *testing.T) {
	t.Parallel()
	libraries := regexp.MustCompile(`compose-spec/|moby/buildkit/|oras\.land/|go\.yaml\.in/`)
	slowToStart := regexp.MustCompile(`compose-go/v2/(cli|loader|schema)"`)
	eachSourceFile(t, ".", func(path string, file *ast.File) {
		inGuest := strings.HasPrefix(path, harness.Source("vm-side/guest")+"/")
		for _, imported := range file.Imports {
			if name := imported.Path.Value; libraries.MatchString(name) && !inGuest || slowToStart.MatchString(name) {
				t.Errorf("%s imports %s", path, name)
			}
		}
	})
}

func TestOnlyOnePackageHandlesTar(t *testing.T) {
	t.Parallel()
	eachSourceFile(t, ".", func(path string, file *ast.File) {
		if strings.HasSuffix(path, "_test.go") || filepath.Dir(path) == harness.Source("vm-side/archive") {
			return
		}
		for _, imported := range file.Imports {
			if imported.Path.Value == `"archive/tar"` {
				t.Errorf("%s imports archive/tar: use vm-side/archive", path)
			}
		}
	})
}

func TestNoConditionHidesASideEffect(t *testing.T) {
	t.Parallel()
	eachSourceFile(t, ".", func(path string, file *ast.File) {
		ast.Inspect(file, func(node ast.Node) bool {
			var initialiser ast.Stmt
			switch node := node.(type) {
			case *ast.IfStmt:
				initialiser = node.Init
			case *ast.SwitchStmt:
				initialiser = node.Init
			}
			if assignment, ok := initialiser.(*ast.AssignStmt); initialiser != nil && (!ok || assignment.Tok != token.DEFINE) {
				t.Errorf("%s, byte %d: put this statement on a line of its own", path, initialiser.Pos())
			}
			return true
		})
	})
}

// A file named main.go is where a process of ours begins, and package terminal is the user's terminal.
func TestLibraryCodeLeavesTheProcessAlone(t *testing.T) {
	t.Parallel()
	forbidden := regexp.MustCompile(`^(fmt\.Print.*|os\.(Stdout|Stderr|Chdir|Setenv|Unsetenv|Exit)|syscall\.Umask|terminal\.Say)$`)
	eachSourceFile(t, "vm-side/host", func(path string, file *ast.File) {
		if strings.HasSuffix(path, "_test.go") || filepath.Base(path) == "main.go" || file.Name.Name == "terminal" {
			return
		}
		ast.Inspect(file, func(node ast.Node) bool {
			if selector, ok := node.(*ast.SelectorExpr); ok && forbidden.MatchString(types.ExprString(selector)) {
				t.Errorf("%s uses %s", path, types.ExprString(selector))
			}
			return true
		})
	})
}
