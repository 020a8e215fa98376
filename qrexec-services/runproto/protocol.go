// Package runproto defines all that the host and a guest say to each other. Both
// import it, and neither imports the other. docs/architecture.md describes the
// protocol, and testdata has an example of every message.
//
// Both sides refuse a field that they do not know, so any change to a message needs a new Version.
package runproto

import (
	"slices"
	"syscall"
	"time"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/usage"
)

// The service and the version of its protocol.
const (
	Service = "qubicle.Run"
	Version = 2
)

// TimesName is the file among the project's packs that has the modification times of its files, as snapshot.Listing writes them.
const TimesName = "times"

// Workspace is a path at which the command always finds the project.
const Workspace = "/workspace"

// Every stream starts with one byte that gives its kind.
const (
	// The caller opens these at the start, in this order.
	StreamControl = 'c' // a Request, then ControlMessages; Events come back
	StreamBundle  = 'p' // any kept state; a tar of packs and their indexes; any borrowed folders; any result of the setup
	StreamStdin   = '0'
	StreamStdout  = '1'
	StreamStderr  = '2'

	// The caller opens this while the command runs, once for each Operation.
	StreamOperation = 'o'

	// The guest opens this at the end, and sends a Work and its packs. The caller closes the stream when
	// it has stored them. If it resets the stream, the guest keeps the workspace and waits for Resend.
	StreamResult = 'r'

	// If CallerServes is set, the guest opens one of these for each call, and the caller
	// serves the gateway or the vault on it.
	StreamGateway = 'g'
	StreamVault   = 's'
)

// ServiceStreams names the service that is called on each of those two streams.
var ServiceStreams = map[byte]string{StreamGateway: "qubicle.Gateway", StreamVault: "qubicle.Sign"}

const (
	// MaxRequest has room for the arguments, the environment and the copied files.
	MaxRequest = 32 << 20
	// MaxEvent has room for an error message.
	MaxEvent = 32 << 10
	// MaxDenied is how many refused destinations an Event may list.
	MaxDenied = 20
	// Heartbeat is the time between two EventAlive. It lets the caller tell a slow guest from a hung one.
	Heartbeat = time.Second
)

// Request is the first message on the control stream.
type Request struct {
	Manifest Manifest `json:"manifest"`
	// Root is the project's path on the host, which the guest gives it too if it can.
	Root exact.String `json:"root,omitempty"`
	// Subfolder is where the command starts, relative to the project's top folder.
	Subfolder exact.String `json:"subfolder"`
	Limits    Limits       `json:"limits"`
	Plan      Plan         `json:"plan"`
	// CallerServes is set if the guest is to reach the gateway and the vault through the caller.
	CallerServes bool `json:"serves,omitempty"`
	// Offline is set if the guest may reach neither, and so need not try.
	Offline bool `json:"offline,omitempty"`
	// Keep has the paths below the home folder that OperationKept returns.
	Keep exact.List `json:"keep,omitempty"`
	// Personal is set if StreamBundle starts with a tar of the user's own files for the home folder.
	Personal *Personal `json:"personal,omitempty"`
	// Restore is the length of an earlier run's kept state, which comes next on StreamBundle.
	Restore int64  `json:"restore,omitempty"`
	Borrow  Borrow `json:"borrow,omitzero"`
	// Packs, if set, is a folder of the guest's own machine that has the packs in PackFolder. They are then not on
	// StreamBundle. They are the caller's own files, so no sandbox may be able to write to them.
	Packs exact.String `json:"packs,omitempty"`
	// Compressed is set if StreamBundle is gzip.
	Compressed bool `json:"compressed,omitempty"`
	// CachedSetup, if set, means that the setup does not run with the command. Its result
	// comes last on StreamBundle, as an archive.
	CachedSetup string `json:"cached_setup,omitempty"`
	// Images is how many built images the Plan names. Before all else, the caller opens an
	// OperationLoad for each, after an OperationBuild if it does not have the image yet.
	Images int `json:"images,omitempty"`
}

// PackFolder is where a working tree has its packs.
const PackFolder = ".git/objects/pack"

// SubmoduleObjects is where Request.Packs has the same packs again, for submodules to borrow. Git never repacks them there.
const SubmoduleObjects = ".git/submodule-objects"

// The values of Request.CachedSetup.
const (
	SetupStored = "stored" // the caller has the result
	SetupNeeded = "needed" // the caller opens an OperationSetup before it sends anything else
)

// Borrow has the ignored folders that the guest gets and never returns.
type Borrow struct {
	// Named and Default are relative to the project's top folder. A default folder is
	// skipped if it is too large.
	Named   exact.List `json:"named,omitempty"`
	Default exact.List `json:"default,omitempty"`
	// Files in those folders are borrowed even if they are private.
	Files exact.List `json:"files,omitempty"`
	// Sent is set if an archive of the folders, and of caches from the home folder, follows the packs
	// on StreamBundle. Otherwise the guest is on the caller's machine, and reads them below Root.
	Sent bool `json:"sent,omitempty"`
}

// Folders returns both kinds of folder.
func (b Borrow) Folders() []string { return slices.Concat(b.Named, b.Default) }

// An archive of borrowed folders, or of a setup's result, is a tar whose names start with one of these.
const (
	ArchiveWorkspace = "workspace/"
	ArchiveHome      = "home/"
)

// ControlMessage is what the caller sends on the control stream after the Request.
type ControlMessage struct {
	Resize *TerminalSize `json:"resize,omitempty"`
	// Stop sends this signal to the command, and SIGKILL a little later.
	Stop syscall.Signal `json:"stop,omitempty"`
	// Resend asks for the result again, after the caller has reset its stream.
	Resend bool `json:"resend,omitempty"`
}

// Event is what the guest sends on the control stream.
type Event struct {
	Kind      string       `json:"kind"`
	Status    int          `json:"status,omitempty"`
	Message   string       `json:"message,omitempty"`
	Denied    []string     `json:"denied,omitempty"`
	Filled    []string     `json:"filled,omitempty"`
	Usage     usage.Report `json:"usage,omitzero"`
	Isolation Isolation    `json:"isolation,omitzero"`
	// Lifetime is how many seconds the guest's machine may run before it is killed.
	Lifetime int64    `json:"lifetime,omitempty"`
	Activity Activity `json:"activity,omitempty"`
}

// Activity is what a guest says that its command is doing.
type Activity string

// The values of Activity.
const (
	Working Activity = "working"
	// Waiting is the program's own report.
	Waiting Activity = "waiting"
	// Quiet is for a program that makes no reports: its screen is still, and no model call is in progress.
	Quiet Activity = "quiet"
)

// The kinds of Event, with the fields that each has.
const (
	EventAlive   = "alive"
	EventStarted = "started" // Isolation, and Lifetime if there is one
	EventRunning = "running" // the set-up is done, and the command itself has started
	EventNotice  = "notice"  // Message
	EventStatus  = "status"  // Activity, Denied and Usage so far, whenever one of them has changed
	EventPaused  = "paused"  // a Command that Pauses has succeeded, and waits for an OperationRound
	EventExited  = "exited"  // Status, Denied, Usage, and a Message if the command could not be run
	EventFailed  = "failed"  // Message; nothing follows
)

// A notice starts with one of these if the guest could not call the gateway, or the vault.
const (
	NoNetwork = "no network for this run: "
	NoKeys    = "no keys for this run: "
)

// Streams are those that the caller opens at the start.
type Streams struct{ Control, Bundle, Stdin, Stdout, Stderr *mux.Stream }

// Each calls get for every stream, in the order of the protocol.
func (s *Streams) Each(get func(kind byte) (*mux.Stream, error)) (err error) {
	kinds := []byte{StreamControl, StreamBundle, StreamStdin, StreamStdout, StreamStderr}
	for i, stream := range []**mux.Stream{&s.Control, &s.Bundle, &s.Stdin, &s.Stdout, &s.Stderr} {
		*stream, err = get(kinds[i])
		if err != nil {
			return err
		}
	}
	return nil
}
