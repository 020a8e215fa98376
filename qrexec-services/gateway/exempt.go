package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/registry"
	"qubicle/qrexec-services/usage"
)

// exemption returns a test of whether a version is in the table's exempt, or in the user's own lock files.
func (x *exchange) exemption(name string) func(version string) bool {
	p := x.api.packages
	locked := sync.OnceValue(func() []string {
		if x.gateway.Locked == nil {
			return nil
		}
		return x.gateway.Locked(gatewayproto.Package{Kind: string(p.kind), Name: name})
	})
	return func(version string) bool {
		return p.exempts(name) || p.exempts(name+"@"+version) || slices.Contains(locked(), version)
	}
}

func (p *packages) exempts(text string) bool {
	return slices.ContainsFunc(p.exempt, func(entry *regexp.Regexp) bool { return entry.MatchString(text) })
}

func (p *packages) isTooNew(date time.Time) bool { return date.IsZero() || time.Since(date) < p.minAge }

// readIndex also remembers the dates, since a download usually follows.
func (p *packages) readIndex(a *api, name string, page []byte) (*registry.Index, error) {
	const maxRemembered = 1000
	index, err := p.kind.ReadIndex(page)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.dates) >= maxRemembered {
		clear(p.dates)
	}
	p.dates[a.upstream.String()+" "+name] = index.Dates
	return index, nil
}

func (x *exchange) hideNew(page []byte) ([]byte, error) {
	p, name := x.api.packages, x.wanted.Name
	index, err := p.readIndex(x.api, name, page)
	if err != nil {
		return nil, err
	}
	isExempt, hidden := x.exemption(name), 0
	page, err = index.Without(func(key, version string) bool {
		hides := p.isTooNew(index.Dates[key]) && !isExempt(version)
		if hides {
			hidden++
		}
		return hides
	})
	if hidden > 0 {
		x.fields = append(x.fields, "hidden", hidden)
	}
	if hidden > 0 && hidden == len(index.Dates) {
		x.gateway.report(usage.Report{Refused: []string{fmt.Sprintf("no version of %s is known to be as old as min_age in %s", name, p.table())}})
	}
	return page, err
}

// checkAge refuses the download of a version that the index hides.
func (x *exchange) checkAge(wanted registry.Request) error {
	p, indexes := x.api.packages, []*api{x.api}
	if wanted.File == "" || x.exemption(wanted.Name)(wanted.Version) { // a description installs nothing
		return nil
	} else if p.kind == registry.PyPI { // whose archives may be on another host
		indexes = p.upstreams
	}
	var date time.Time
	var problem error
	for i := 0; i < len(indexes) && date.IsZero(); i++ {
		dates, err := x.datesAt(indexes[i], wanted.Name)
		date, problem = dates[p.kind.Key(wanted)], cmp.Or(problem, err)
	}
	if !p.isTooNew(date) {
		return nil
	}
	reason := "has no date in the registry's list"
	if !date.IsZero() {
		reason = "was published " + time.Since(date).Round(time.Minute).String() + " ago"
	} else if problem != nil {
		reason = "cannot be dated, because " + x.mask.text(problem.Error())
	}
	return failure.Hint(fmt.Errorf("%s@%s %s, and min_age is %s in %s", wanted.Name, wanted.Version, reason, config.Duration(p.minAge), p.table()),
		"choose an older version, or add %q to exempt there", wanted.Name+"@"+wanted.Version)
}

func (x *exchange) datesAt(a *api, name string) (map[string]time.Time, error) {
	p := a.packages
	p.mu.Lock()
	dates, isKnown := p.dates[a.upstream.String()+" "+name]
	p.mu.Unlock()
	if isKnown {
		return dates, nil
	}
	address := a.upstream.String() + requestPath{segments: []string{name}, endsInSlash: p.kind == registry.PyPI}.String()
	if p.kind == registry.PyPI && a.upstream.Path == "" {
		address = a.upstream.String() + "/simple/" + name + "/"
	}
	r, err := http.NewRequestWithContext(x.request.Context(), http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	r.Header.Set("Accept", p.kind.IndexType())
	reply, err := x.sendToRegistry(a, r)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	defer x.held.release()
	page, err := x.held.read(r.Context(), reply.Body, maxBody)
	if err != nil || reply.StatusCode != http.StatusOK {
		return nil, cmp.Or(err, fmt.Errorf("its list of versions has status %d", reply.StatusCode))
	}
	index, err := p.readIndex(a, name, page)
	if err != nil {
		return nil, err
	}
	return index.Dates, nil
}

// gatherTime is how long the go command takes to ask for every path that could be the module of one package.
const gatherTime = 200 * time.Millisecond

// checkModule asks about a Go module that the user does not have, because the proxy would contact whichever host its path names.
func (x *exchange) checkModule(name string) error {
	p, g := x.api.packages, x.gateway
	p.mu.Lock()
	isApproved := slices.ContainsFunc(p.approved, func(other string) bool { return strings.HasPrefix(other+"/", name+"/") })
	p.mu.Unlock()
	if isApproved || name == "golang.org/toolchain" || x.exemption(name)(gatewayproto.AnyVersion) { // Go's own toolchains come from no origin
		return nil
	}
	err := errors.New("unlisted is deny")
	if g.profile.Gateway.Unlisted == config.Unlisted(config.Ask) {
		longest := p.longestWanted(name)
		host := gatewayproto.ModulePrefix + strings.NewReplacer("/", ":", "~", "_", "+", "_").Replace(longest)
		_, err, _ = g.asking.Do(longest+"/", func() (any, error) {
			answer, err := g.Ask(x.request.Context(), &approve.Connect{Client: g.Client, Profile: g.profile.Name, Host: host})
			if err == nil { // one download takes several requests, so every yes lasts for the call
				p.mu.Lock()
				defer p.mu.Unlock()
				p.approved = append(p.approved, longest)
			}
			return answer, err
		})
	}
	if err == nil {
		return nil
	}
	return failure.Hint(fmt.Errorf("the module %s is not in your go.sum, and %s asks about such a one: %w", name, p.table(), err), "run go get yourself, or add %q to exempt there", name)
}

// longestWanted waits for the requests that come with this one. The answer about a path covers the shorter ones.
func (p *packages) longestWanted(name string) string {
	p.mu.Lock()
	p.wanted[name]++
	p.mu.Unlock()
	time.Sleep(gatherTime)
	p.mu.Lock()
	defer p.mu.Unlock()
	longest := name
	for other := range p.wanted {
		if strings.HasPrefix(other, longest+"/") {
			longest = other
		}
	}
	time.AfterFunc(gatherTime, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.wanted[name]--
		maps.DeleteFunc(p.wanted, func(_ string, count int) bool { return count == 0 })
	})
	return longest
}
