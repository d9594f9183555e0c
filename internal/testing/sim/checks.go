package sim

import (
	"slices"

	"github.com/keelet/keelet/internal/core/lifecycle"
)

// Check names a guarantee, or a part of one. docs/develop/testing.md says what each requires.
type Check string

// The checks, in the order of the guarantees.
const (
	OneInstance Check = "one-instance"
	OneName     Check = "one-name"
	RunsOnce    Check = "runs-once"

	StopsHaveCause   Check = "stops-have-cause"
	VictimsHaveCause Check = "victims-have-cause"
	EndsHaveCause    Check = "ends-have-cause"

	NoMissedWork     Check = "no-missed-work"
	RightContainers  Check = "right-containers"
	DeletedToNothing Check = "deleted-to-nothing"
	GoesQuiet        Check = "goes-quiet"
	NoPanic          Check = "no-panic"

	HistoryGrows Check = "history-grows"
	StatusIsTrue Check = "status-is-true"

	TerminalMeansStopped Check = "terminal-means-stopped"
	FairAdmission        Check = "fair-admission"

	StatusConverges   Check = "status-converges"
	StatusFollows     Check = "status-follows"
	DamageRepaired    Check = "damage-repaired"
	WritesAreValid    Check = "writes-are-valid"
	WritesDiffer      Check = "writes-differ"
	ForeignFieldsStay Check = "foreign-fields-stay"
	EchoesAreFiltered Check = "echoes-are-filtered"

	DeletionPreempts Check = "deletion-preempts"
	DeadlineHolds    Check = "deadline-holds"
	GraceIsGiven     Check = "grace-is-given"
	GoesPromptly     Check = "goes-promptly"

	RestartInvisible Check = "restart-invisible"
	AdmissionStands  Check = "admission-stands"
	BackOffHolds     Check = "back-off-holds"

	ReadyNeedsPass   Check = "ready-needs-pass"
	UnreadyNeedsFail Check = "unready-needs-fail"
	OneProbe         Check = "one-probe"

	RestartsOnTime Check = "restarts-on-time"
	StartOrder     Check = "start-order"
	StopOrder      Check = "stop-order"

	TeardownOrder Check = "teardown-order"

	ReadyBeforeUse Check = "ready-before-use"
	KeptDuringUse  Check = "kept-during-use"

	UndoneInOrder Check = "undone-in-order"

	OneOwner Check = "one-owner"

	PluginOnlyDelays Check = "plugin-only-delays"
)

// The outcomes that a large number of schedules must show. Otherwise some checks have nothing to check.
const (
	nameReused          = "name reused"
	uidReturned         = "static UID returned"
	landedLate          = "call landed after it was given up"
	killedAtDeadline    = "container killed at its deadline"
	finalDelete         = "final delete"
	writeConflict       = "write conflict"
	overriddenReported  = "foreign terminated reported"
	exitPresumed        = "exit presumed"
	oomShown            = "OOM kill shown"
	backedOff           = "restart after back-off"
	resizePending       = "resize pending"
	waitedForOthers     = "pod waits for another"
	orphanFound         = "orphan removed"
	startInterrupted    = "start interrupted"
	probeStalled        = "probe timed out in a frozen runtime"
	deletedUnwritten    = "final delete after a refused status"
	volumePullBackedOff = "image volume pulled after back-off"
	refreshRepeated     = "volume refreshed after a failure"
	pluginAdvised       = "plugin asked for advice"
	rejectedForShortage = "pod rejected for lack of devices or CPUs"
	grantAwaited        = "admitted pod waits for its plugin or grant"
	promiseKept         = "promise kept: "
	victimOf            = "victim: "
	endedBy             = "pod ended by "
	stoppedFor          = "container stopped for "
)

// Kinds returns all that may appear in [Result.Seen].
func Kinds() []string {
	kinds := []string{
		nameReused, uidReturned, landedLate, killedAtDeadline, finalDelete, writeConflict, overriddenReported,
		exitPresumed, oomShown, backedOff, resizePending, waitedForOthers, orphanFound,
		startInterrupted, probeStalled, deletedUnwritten, volumePullBackedOff, refreshRepeated,
		pluginAdvised, rejectedForShortage, grantAwaited,
	}
	for _, d := range slices.Concat(allOperations(), deviceOperations()) {
		if !slices.Contains(kinds, d.name) {
			kinds = append(kinds, d.name)
		}
	}
	for _, cause := range []lifecycle.Cause{lifecycle.CauseEvicted, lifecycle.CausePreempted, lifecycle.CauseShutdown} {
		kinds = append(kinds, victimOf+string(cause))
	}
	for m := range randomFaultKinds {
		kinds = append(kinds, m.String())
	}
	for _, check := range []Check{StatusFollows, DamageRepaired, DeadlineHolds, GoesPromptly, RestartsOnTime, RestartInvisible, OneOwner} {
		kinds = append(kinds, promiseKept+string(check))
	}
	for _, reason := range []string{"another writer's phase", "eviction", "rejection", "its deadline", "a failed init container", "completion", "a lost sandbox"} {
		kinds = append(kinds, endedBy+reason)
	}
	for _, reason := range []string{
		"a new image", "a resize", "an operator", "its postStart hook", "its Startup probe", "its Liveness probe",
		"an unknown state", "its sandbox", "a restart of all containers",
	} {
		kinds = append(kinds, stoppedFor+reason)
	}
	return kinds
}
