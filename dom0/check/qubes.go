package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"qubicle/dom0/qubesd"
	"qubicle/policy"
)

// guiFeature says that the user wants an agent's qube to have a display.
const guiFeature = "qubicle-gui"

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
		if len(c.profiles(name, policy.TagAgentOf)) == 0 && !q.Has(policy.TagChecks) {
			c.tags.breach(nil, name+" belongs to no profile", c.fix(name, "qvm-tags %s add %sPROFILE", name, policy.TagAgentOf))
		}
		for _, tag := range slices.Sorted(slices.Values(q.Tags)) {
			if tag == policy.TagGateway || tag == policy.TagVault || strings.HasPrefix(tag, policy.TagClientOf) || strings.HasPrefix(tag, policy.TagSignerOf) ||
				q.Has(policy.TagChecks) && strings.HasPrefix(tag, policy.TagAgentOf) {
				c.tags.breach(nil, fmt.Sprintf("%s is for %s, yet has the tag %s", name, map[bool]string{true: "checks", false: "agents"}[q.Has(policy.TagChecks)], tag), c.fix(name, "qvm-tags %s del %s", name, tag))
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
	properties := []string{"netvm", "default_dispvm", "audiovm"}
	wanted, err := qubesd.Feature(name, guiFeature)
	if wanted == "" {
		properties = append(properties, "guivm")
	}
	for _, property := range properties {
		err = cmp.Or(err, c.checkNone(name, property))
	}
	// Qubes makes the root volume writable again whenever the qube's template is changed.
	if err := cmp.Or(err, c.checkVolume(name, "root", "rw", "False"), c.checkVolume(name, "volatile", "ephemeral", "True")); err != nil {
		return err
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

func (c *checker) checkVolume(name, volume, key, value string) error {
	has, err := qubesd.VolumeHas(name, volume, key+"="+value)
	if !has && err == nil {
		c.storage.breach(nil, fmt.Sprintf("the %s volume of %s lacks %s=%s", volume, name, key, value),
			c.fix(name, "qvm-volume config %s:%s %s %s", name, volume, key, value))
	}
	return err
}

func (c *checker) checkDesktop() error {
	desktop, err := qubesd.Global("default_guivm")
	if desktop.Value != "dom0" && err == nil {
		c.prompts.breach(nil, fmt.Sprintf("default_guivm is %q, so nobody will see a prompt, and every question is refused", desktop.Value),
			"log in to a desktop in dom0, and run qubes-prefs default_guivm dom0")
	}
	return err
}
