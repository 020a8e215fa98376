package kube

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
)

// state is the part of a pod that says how it stands.
type state struct {
	Metadata struct{ DeletionTimestamp string }
	Spec     struct {
		Containers, InitContainers []struct{ Name string }
		Volumes                    []map[string]any
	}
	Status struct {
		reason
		Phase      string
		Conditions []struct {
			reason
			Type, Status string
		}
		ContainerStatuses []struct {
			State struct{ Waiting, Terminated reason }
		}
	}
}

type reason struct{ Reason, Message string }

// cures are for the reasons that a user can do something about.
var cures = map[string]string{
	"ErrImagePull":     imageCure,
	"ImagePullBackOff": imageCure,
	"StartError":       "use an image that is made with make image of this release, or from that one",
	"OOMKilled":        "raise memory in the profile",
	"DeadlineExceeded": "raise deadline in the profile's kubernetes table",
	"Evicted":          "if it ran out of storage, raise disk in the profile",
	"Unschedulable":    "check cpus, memory, disk and node_selector in the profile; to wait longer for room, raise connect_timeout",
}

const imageCure = "check image in the profile's kubernetes table, and that the nodes can pull it"

func (r reason) String() string {
	return untrusted.Line(untrusted.Clip(strings.TrimSuffix(r.Reason+": "+strings.TrimSpace(r.Message), ": "), 1000))
}

func (r reason) error(prefix string) error {
	err := fmt.Errorf("%s: %s", prefix, r)
	if cure := cures[r.Reason]; cure != "" {
		return failure.Hint(err, "%s", cure)
	}
	return err
}

// waitingFor says why a pod has not started yet.
func (s state) waitingFor() reason {
	for _, container := range s.Status.ContainerStatuses {
		if container.State.Waiting.Reason != "" {
			return container.State.Waiting
		}
	}
	for _, condition := range s.Status.Conditions {
		if condition.Status == "False" && condition.Reason != "" {
			return condition.reason
		}
	}
	return reason{Reason: "Pending"}
}

// isRateLimit reports whether the node or a registry has put a pull off, as they do when many pods start at once.
func (r reason) isRateLimit() bool {
	return strings.Contains(r.Message, "QPS exceeded") || strings.Contains(strings.ToLower(strings.ReplaceAll(r.Message, " ", "")), "toomanyrequests")
}

// cannotStart reports whether waiting is of no use. ImagePullBackOff may not say why the
// pull failed, so it waits for the next attempt's ErrImagePull, which does.
func (r reason) cannotStart() bool {
	final := []string{"ErrImagePull", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError", "CreateContainerError"}
	return slices.Contains(final, r.Reason) && !r.isRateLimit()
}

// ended returns why the pod has ended or is about to. It is empty for one that has not.
func (s state) ended() (why reason) {
	why = s.Status.reason
	for _, condition := range s.Status.Conditions {
		if condition.Type == "DisruptionTarget" && condition.Status == "True" {
			why = cmp.Or(why, condition.reason)
		}
	}
	if s.Metadata.DeletionTimestamp != "" {
		why = cmp.Or(why, deleted)
	}
	for _, container := range s.Status.ContainerStatuses {
		why = cmp.Or(why, container.State.Terminated)
	}
	if s.Status.Phase == "Failed" || s.Status.Phase == "Succeeded" {
		why = cmp.Or(why, reason{Reason: s.Status.Phase})
	}
	return why
}

var deleted = reason{Reason: "Deleted", Message: "someone has deleted or evicted it"}

// checkUnchanged refuses a pod to which the cluster's admission has added a container, or a volume such as a token.
func (s state) checkUnchanged() error {
	added := slices.ContainsFunc(s.Spec.Volumes, func(volume map[string]any) bool { return volume["emptyDir"] == nil })
	if added || len(s.Spec.Containers) != 1 || len(s.Spec.InitContainers) > 0 {
		return failure.Hint(errors.New("the cluster has added a container or a volume to the pod, which could give the agent a network or a token"),
			"turn such injection off for the namespace")
	}
	return nil
}
