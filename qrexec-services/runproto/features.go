package runproto

import "slices"

// Feature is something that a release added to the protocol. The first release lists none.
type Feature string

// Features is what one side can do.
type Features []Feature

// The features.
const (
	// FeatureLive means that the caller opens StreamOperation, and the guest serves it.
	// The caller then asks for each checkpoint, and the guest answers terminal queries.
	FeatureLive Feature = "live"
	// FeatureKeep means that the guest honours Request.Keep and Request.Restore.
	FeatureKeep Feature = "keep"
	// FeatureRedial means that the guest may open StreamGateway and StreamVault again
	// when a call has ended.
	FeatureRedial Feature = "redial"
	// FeatureEnvironment means that the guest honours Request.Root, Command.Agent, and the
	// shared refs and signing of a Manifest.
	FeatureEnvironment Feature = "environment"
	// FeatureBorrow means that the guest honours Request.Borrow and Plan.Borrowed.
	FeatureBorrow Feature = "borrow"
	// FeatureSetupCache means that the guest honours Request.CachedSetup.
	FeatureSetupCache Feature = "setup-cache"
	// FeatureReadOnly means that the guest honours Plan.ReadOnlyWorkspace.
	FeatureReadOnly Feature = "read-only"
	// FeatureRoot means that root in a container has capabilities, and that a cached setup
	// includes what root has changed in the system.
	FeatureRoot Feature = "root"
	// FeatureContainers means that the guest honours Request.Images, Resources.CPUs and Disk,
	// and the fields of a Plan from Engine to Bare.
	FeatureContainers Feature = "containers"
)

// Supported are the features of this release, as a caller and as a guest.
var Supported = Features{FeatureLive, FeatureKeep, FeatureRedial, FeatureEnvironment, FeatureBorrow, FeatureSetupCache, FeatureReadOnly, FeatureRoot, FeatureContainers}

// Has reports whether the list holds feature.
func (f Features) Has(feature Feature) bool { return slices.Contains(f, feature) }
