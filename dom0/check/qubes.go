package check

import (
	"fmt"
	"slices"
	"strings"

	"qubicle/dom0/qubesd"
	"qubicle/policy"
)

func (c *checker) checkTags() {
	if len(c.templates()) == 0 {
		c.tags.breach(nil, "no template for disposables has the tag "+policy.TagAgent, "sudo qubesctl state.sls qubicle")
	}
	for _, name := range c.live.Names() {
		q := c.live[name]
		if q.Has(policy.TagGateway) && q.Has(policy.TagVault) {
			c.tags.breach(nil, name+" is both gateway and vault", c.fix(name, "qvm-tags %s del %s", name, policy.TagVault))
		}
		if !c.isAgent(name) {
			continue
		}
		if !q.Has(policy.TagAgent) {
			c.tags.breach(nil, name+" lacks the tag "+policy.TagAgent, c.fix(name, "qvm-tags %s add %s", name, policy.TagAgent))
		}
		if len(c.profiles(name, policy.TagAgentOf)) == 0 {
			c.tags.breach(nil, name+" belongs to no profile", c.fix(name, "qvm-tags %s add %sPROFILE", name, policy.TagAgentOf))
		}
		for _, tag := range slices.Sorted(slices.Values(q.Tags)) {
			if tag == policy.TagGateway || tag == policy.TagVault || strings.HasPrefix(tag, policy.TagClientOf) || strings.HasPrefix(tag, policy.TagSignerOf) {
				c.tags.breach(nil, fmt.Sprintf("%s is for agents, yet has the tag %s", name, tag), c.fix(name, "qvm-tags %s del %s", name, tag))
			}
		}
	}
}

func (c *checker) checkIsolation() error {
	for _, name := range c.live.Names() {
		var err error
		if c.isAgent(name) {
			err = c.checkAgent(name)
		} else if c.live[name].Has(policy.TagVault) {
			err = c.checkNone(name, "netvm")
		}
		if err != nil && !qubesd.Gone(err) {
			return err
		}
	}
	return nil
}

func (c *checker) checkAgent(name string) error {
	for _, property := range []string{"netvm", "default_dispvm"} {
		if err := c.checkNone(name, property); err != nil {
			return err
		}
	}
	devices, err := qubesd.Devices(name)
	for _, d := range devices {
		verb := "detach"
		if d.Assigned {
			verb = "unassign"
		}
		c.isolation.breach(nil, fmt.Sprintf("%s has the %s device %s", name, d.Class, d.ID),
			c.fix(name, "qvm-device %s %s %s %s", d.Class, verb, name, d.ID))
	}
	return err
}

// checkNone requires that the property is explicitly set to none, because a default can change. A
// disposable may inherit the value, since its template is checked.
func (c *checker) checkNone(name, property string) error {
	p, err := qubesd.Get(name, property)
	fix := c.fix(name, "qvm-prefs %s %s ''", name, property)
	if p.Value != "" {
		c.isolation.breach(nil, fmt.Sprintf("%s has the %s %s", name, property, p.Value), fix)
	} else if p.Default && c.origin[name] == "" {
		c.isolation.breach(nil, fmt.Sprintf("%s leaves its %s to the default", name, property), fix)
	}
	return err
}
