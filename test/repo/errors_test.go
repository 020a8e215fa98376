package repo

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"regexp"
	"slices"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// Go evaluates every argument of a call. So cmp.Or(err, step()) takes the step after a
// failure too, and errors.Join(err, archive.Close()) ends a broken archive as if it were whole.
func TestNoStepFollowsAFailure(t *testing.T) {
	t.Parallel()
	eachSourceFile(t, ".", func(path string, file *ast.File) {
		if strings.HasSuffix(path, "_test.go") {
			return
		}
		for _, step := range stepsAfterFailure(file) {
			t.Errorf("%s: %s runs after a failure too: return the error first", path, step)
		}
	})
}

func TestStepsAfterAFailureAreFound(t *testing.T) {
	t.Parallel()
	for body, want := range map[string]string{
		"return cmp.Or(err, archive.Close())":                         "archive.Close",
		"return cmp.Or(write(), commit())":                            "commit",
		"err := cmp.Or(write(), commit())":                            "commit",
		"w := tar.NewWriter(f); return errors.Join(err, w.Close())":   "w.Close",
		"w := gzip.NewWriter(f); defer w.Close()":                     "w.Close",
		"return errors.Join(send(), stream.CloseWrite())":             "stream.CloseWrite",
		"return errors.Join(err, f.Close())":                          "",
		"return cmp.Or(write(), c.checkName(), errors.New(`failed`))": "",
		"name := cmp.Or(name, defaultName())":                         "",
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p; func f() error {"+body+"}", 0)
		harness.Must(t, err)
		harness.Equal(t, strings.Join(stepsAfterFailure(file), " "), want)
	}
}

var (
	// harmless matches the functions that only look for an error, or describe one.
	harmless = regexp.MustCompile(`(^|\.)([cC]heck\w*|explain|Compare|Full|Err|Cause|New|Errorf|Hint)$`)
	// encoder matches the functions whose result marks its output as whole when it is closed.
	encoder = regexp.MustCompile(`^(tar|gzip|zlib|zip)\.NewWriter`)
)

// stepsAfterFailure returns the names of the calls that a failure should have prevented.
func stepsAfterFailure(file *ast.File) (steps []string) {
	encoders := map[string]bool{}
	endsStream := func(name string) bool {
		receiver, closes := strings.CutSuffix(name, ".Close")
		return closes && encoders[receiver] || strings.HasSuffix(name, ".CloseWrite")
	}
	hasEffect := func(name string) bool { return !harmless.MatchString(name) }
	check := func(call ast.Expr, function string, isStep func(string) bool) {
		if callee(call) == function {
			for _, argument := range call.(*ast.CallExpr).Args[1:] {
				if name := callee(argument); name != "" && isStep(name) {
					steps = append(steps, name)
				}
			}
		}
	}
	returnsError := false
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			clear(encoders)
			results := node.Type.Results
			returnsError = results != nil && types.ExprString(results.List[len(results.List)-1].Type) == "error"
		case *ast.AssignStmt:
			for i, value := range node.Rhs {
				name := types.ExprString(node.Lhs[i])
				encoders[name] = encoder.MatchString(callee(value))
				if name == "err" {
					check(value, "cmp.Or", hasEffect)
				}
			}
		case *ast.ReturnStmt:
			if returnsError && len(node.Results) > 0 {
				check(node.Results[len(node.Results)-1], "cmp.Or", hasEffect)
			}
		case *ast.DeferStmt:
			if name := callee(node.Call); encoders[strings.TrimSuffix(name, ".Close")] {
				steps = append(steps, name)
			}
		case *ast.CallExpr:
			check(node, "errors.Join", endsStream)
			if len(node.Args) > 0 && types.ExprString(node.Args[0]) == "err" {
				check(node, "cmp.Or", hasEffect)
			}
		}
		return true
	})
	return slices.Compact(steps)
}

// callee returns the function that an expression calls, or "".
func callee(e ast.Expr) string {
	if call, ok := e.(*ast.CallExpr); ok {
		return types.ExprString(call.Fun)
	}
	return ""
}
