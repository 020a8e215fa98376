package probe

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/syntax"
	"qubicle/internal/version"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/programs"
	"qubicle/vm-side/sandbox"
)

const (
	applyInDom0     = "in dom0: sudo qubesctl state.apply qubicle"
	applyInTemplate = "in dom0: sudo qubesctl --skip-dom0 --targets=%s state.apply qubicle"
	setInPillar     = "set it in the pillar, and "
)

// checkHops follows a run's calls from this qube, and stops at the first that a run cannot do without.
func checkHops(ctx context.Context, t *Tester, profile config.Profile) (checks []Check) {
	add := func(name string, needed bool, detail string, problem error, cure string) bool {
		if problem != nil {
			detail = problem.Error() + "\nfix: " + cure
		}
		checks = append(checks, Check{name, problem == nil, detail, needed})
		return problem == nil
	}
	updateAgents := fmt.Sprintf(applyInTemplate, fmt.Sprintf(`"$(qvm-prefs %s template)"`, profile.DispVM))
	call := fmt.Sprintf("@dispvm:%s %s+%s", profile.DispVM, runproto.Service, profile.Name)
	self, _ := os.Hostname() // which is the qube's name

	err := greetDisposable(ctx, profile)
	var refusal error
	if failure.Status(err, failure.Internal) == failure.Refused {
		refusal = errors.New("dom0 refused the call, or could not start the disposable")
	}
	if !add("policy", true, "dom0 allows "+call, refusal, fmt.Sprintf("list this qube under clients in the pillar, and %s\nto see why: qubicle-dom0 explain %s %s", applyInDom0, self, call)) ||
		!add("disposable", true, "it starts and answers", err, updateAgents) {
		return checks
	}

	project, err := t.project()
	var untrustedVersion, notices string
	if err == nil {
		untrustedVersion, notices, err = t.run(ctx, string(backend.Qubes), project, nil, sandbox.Guest, "--version")
	}
	if !add("run", true, "the sandbox starts in the disposable", err, updateAgents) {
		return checks
	}
	if theirs := strings.TrimSpace(strings.TrimPrefix(untrustedVersion, programs.Guest+" version ")); theirs != version.Version {
		if len(theirs) > 40 || !(syntax.Alphanumeric + ".+~-").Matches(theirs) {
			theirs = "another"
		}
		err = fmt.Errorf("this qube has version %s, and the disposable has %s", version.Version, theirs)
	}
	add("version", false, version.Version+" here and in the disposable", err, fmt.Sprintf("%s\nand the same for this qube's template", updateAgents))

	for _, hop := range []struct{ name, lack string }{{"gateway", runproto.NoNetwork}, {"vault", runproto.NoKeys}} {
		var problem error
		cure := setInPillar + fmt.Sprintf(applyInTemplate, "agent-trusted-template") + "\nthen restart the " + hop.name
		if _, reason, lacks := strings.Cut(notices, hop.lack); lacks {
			reason, _, _ = strings.Cut(reason, "\n")
			problem = errors.New(reason)
			if strings.HasPrefix(reason, "qrexec refused") {
				cure = applyInDom0 + "\nto see why: qubicle-dom0 check"
			} else if strings.HasPrefix(reason, "version mismatch") {
				cure = strings.TrimPrefix(cure, setInPillar)
			}
		}
		add(hop.name, false, "it answers the disposable", problem, cure)
	}
	return checks
}

// greetDisposable starts a disposable, and leaves it after its greeting.
func greetDisposable(ctx context.Context, profile config.Profile) error {
	guest, err := backend.StartDisposable(profile)
	if err != nil {
		return err
	}
	defer guest.End(false)
	_, err = guest.Connect(ctx, time.Duration(profile.ConnectTimeout))
	return err
}
