package gateway

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/gateway/push"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/hosts"
	"qubicle/qrexec-services/provider"
)

// repository is what a git rule adds to an intercepted API.
type repository struct {
	// branches has a pattern for each entry of push.
	branches []*regexp.Regexp
	// tips names the record of what the profile has pushed. With overwrite, that does not matter.
	tips      string
	overwrite bool
	// needsSuffix is set once the forge has redirected to the address with .git.
	needsSuffix atomic.Bool
}

func newGitRule(profile string, rule config.GitRule) (*api, error) {
	a := &api{Offer: gatewayproto.Offer{Name: "git"}, intercepted: true, repo: &repository{}, header: "Authorization"}
	var err error
	a.upstream, err = hosts.ParseUpstream(rule.Repo)
	if err != nil || len(parsePath(a.upstream).segments) == 0 || strings.Contains(rule.Repo, "*") {
		return nil, errors.New(`repo must be the HTTPS address of one repository, with no password, like "https://git.example.com/acme/app.git"`)
	}
	a.repo.tips, a.repo.overwrite = profile+" "+strings.TrimSuffix(a.upstream.String(), ".git"), rule.Overwrite
	if rule.PullRequests && (len(rule.Push) == 0 || rule.KeyFile == "" || len(parsePath(a.upstream).segments) != 2) {
		return nil, errors.New("pull_requests needs push, key_file, and a repo whose path is OWNER/NAME")
	}
	for _, branch := range rule.Push {
		name := strings.TrimPrefix(branch, "refs/heads/")
		if name == "" || strings.HasPrefix(name, "refs/") || strings.ContainsAny(name, " ~^:?[\\") {
			return nil, fmt.Errorf(`%q in push is not a branch: write it like "fix" or "agent/*"`, branch)
		}
		a.repo.branches = append(a.repo.branches, wildcard("refs/heads/"+name))
	}
	if rule.KeyFile == "" {
		return a, nil
	}
	a.key, err = findKey(config.API{KeyFile: rule.KeyFile}, provider.Exported{})
	a.basic = base64.StdEncoding.EncodeToString([]byte(cmp.Or(rule.User, "x-access-token") + ":" + a.key))
	return a, err
}

const (
	fetchService = "git-upload-pack"
	pushService  = "git-receive-pack"
)

// checkGit allows the requests of git's smart HTTP protocol, and no other.
func (x *exchange) checkGit() error {
	r := x.request
	call, service := r.Method+" "+x.path.String(), r.URL.Query().Get("service")
	r.URL.RawQuery = ""
	x.fields = append(x.fields, "repo", x.api.upstream.Path)
	switch {
	case call == "GET /info/refs" && (service == fetchService || service == pushService):
		r.URL.RawQuery = "service=" + service
	case call == "POST /"+fetchService || call == "POST /"+pushService:
		service = x.path.segments[0]
		r.Header.Set("Content-Type", "application/x-"+service+"-request")
	case strings.HasPrefix(x.path.String(), "/info/lfs/"):
		return x.refuseLFS()
	default:
		return failure.Hint(fmt.Errorf("%s is not a fetch or a push of %s", approve.Claim(call), x.api.upstream),
			"a git rule allows nothing else; to allow it, list it in the paths of a gateway.api table with another upstream")
	}
	switch {
	case service == pushService && len(x.api.repo.branches) == 0:
		return fmt.Errorf(`%s is fetch-only; to allow a push, add push = ["agent/*"] to its gateway.git table`, x.api.upstream)
	case service == pushService && r.Method == http.MethodPost:
		return x.checkPush()
	}
	return nil
}

func (x *exchange) refuseLFS() error {
	err := errors.New("git rules do not cover Git LFS; to clone without its files, set GIT_LFS_SKIP_SMUDGE=1")
	body, _ := json.Marshal(map[string]string{"message": "qubicle: " + err.Error()})
	// With this status, git-lfs neither asks for a password nor tries again.
	return response{err, http.StatusNotImplemented, "application/vnd.git-lfs+json", body}
}

// checkPush refuses the whole push if one update is not allowed.
func (x *exchange) checkPush() error {
	body, err := decompress(x.request)
	var head *push.Head
	rest := bufio.NewReader(body)
	if err == nil {
		head, err = push.Read(rest)
	}
	if err != nil {
		return fmt.Errorf("the push cannot be checked: %w", err)
	}
	var refs []string
	var refusal error
	for _, update := range head.Updates {
		refs, refusal = append(refs, approve.Claim(update.Ref)), cmp.Or(refusal, x.api.repo.check(update))
	}
	x.fields = append(x.fields, "refs", refs[:min(len(refs), 20)])
	if head.HasOptions {
		refusal = errors.New("no rule can allow push options, because they can ask a forge to merge")
	}
	if refusal == nil {
		x.updates = head
		x.request.Body = readCloser{io.MultiReader(bytes.NewReader(head.Raw), rest), x.request.Body}
		return nil
	}
	report := head.Refusal(func(update push.Update) string {
		if own := x.api.repo.check(update); own != nil || head.HasOptions {
			return "qubicle: " + cmp.Or(own, refusal).Error()
		}
		return "qubicle: another ref of this push was refused"
	})
	if report == nil {
		return refusal
	}
	_, _ = io.Copy(io.Discard, x.request.Body) // git reads no answer before it has sent its pack
	return response{refusal, http.StatusOK, "application/x-" + pushService + "-result", report}
}

func (r *repository) check(update push.Update) error {
	branch, isBranch := strings.CutPrefix(approve.Claim(update.Ref), "refs/heads/")
	switch {
	case !isBranch:
		return fmt.Errorf("no rule can allow a push to %s, which is not a branch", branch)
	case update.New == "":
		return fmt.Errorf("no rule can allow deleting the branch %s", branch)
	case !r.mayPush(update.Ref):
		return fmt.Errorf("no rule allows a push to %s; to allow it, add %[1]q to push in the repository's gateway.git table", branch)
	}
	if tip, _ := os.ReadFile(r.tipFile(update.Ref)); update.Old != "" && string(tip) != update.Old && !r.overwrite {
		return fmt.Errorf("%s has commits that this profile has not pushed; push a new branch, or set overwrite = true in the repository's gateway.git table", branch)
	}
	return nil
}

func (r *repository) mayPush(ref string) bool {
	return slices.ContainsFunc(r.branches, func(pattern *regexp.Regexp) bool { return pattern.MatchString(ref) })
}

// tipFile has the commit that the profile has last pushed to ref. The forge itself refuses an update whose Old is not the tip.
func (r *repository) tipFile(ref string) string {
	return filepath.Join(xdg.State(), "pushes", fmt.Sprintf("%x", sha256.Sum256([]byte(r.tips+" "+ref))))
}

// recordPush waits for the forge's report, since a guest could otherwise claim a person's commit by failing to push it.
func (x *exchange) recordPush(r *http.Response) error {
	defer r.Body.Close()
	report, err := x.held.read(x.request.Context(), r.Body, maxForm)
	if err != nil {
		return err
	}
	err = os.MkdirAll(filepath.Dir(x.api.repo.tipFile("")), 0o700)
	for _, update := range x.updates.Accepted(report) {
		err = errors.Join(err, os.WriteFile(x.api.repo.tipFile(update.Ref), []byte(update.New), 0o600))
	}
	replaceBody(r, report)
	return err
}

// learnSuffix reports whether a reply redirects the first request to the same repository with .git, as GitLab's does.
func (a *api) learnSuffix(reply *http.Response) bool {
	next, err := reply.Location()
	if err != nil || reply.StatusCode/100 != 3 || reply.Request.Method != http.MethodGet || next.String() != a.upstream.String()+".git/info/refs?"+reply.Request.URL.RawQuery {
		return false
	}
	a.repo.needsSuffix.Store(true)
	return true
}
