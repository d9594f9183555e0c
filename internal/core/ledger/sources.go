package ledger

import (
	"slices"

	"github.com/keelet/keelet/internal/base/podspec"
)

// SourcesListed reports whether every source has delivered a full list.
func (l *Ledger) SourcesListed() bool {
	return !slices.ContainsFunc(l.config.Sources, func(kind podspec.Source) bool { return !l.listed[kind] })
}
