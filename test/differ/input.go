package differ

import (
	"maps"
	"math/rand/v2"
	"slices"
)

// choice is one random decision: a trait, by its name, and the seed of its values.
// A choice does not depend on the others, so any subset of an input is an input.
type choice struct {
	trait string
	seed  uint64
}

// input is what both agents get in one round.
type input struct {
	// node decides the configuration and the surroundings.
	node []choice
	pods [][]choice
}

// trait is one way in which a pod or a node can vary.
type trait[Draft any] struct {
	name string
	// percent is how often it is chosen.
	percent int
	apply   func(Draft, dice)
}

// generate returns the input of a round.
func generate(seed uint64, round, pods int) input {
	d := dice{rand.New(rand.NewPCG(seed, uint64(round)))}
	in := input{node: choose(d, nodeTraits())}
	for range pods {
		in.pods = append(in.pods, choose(d, podTraits()))
	}
	if d.chance(driverPercent) {
		in.node = append(in.node, choose(d, driverTraits())...)
		for i := range in.pods {
			in.pods[i] = append(choose(d, csiTraits()), in.pods[i]...)
		}
	}
	if d.chance(pluginPercent) {
		in.node = append(in.node, choose(d, pluginTraits())...)
		for i := range in.pods {
			in.pods[i] = append(in.pods[i], choose(d, deviceTraits())...)
		}
	}
	return in
}

func choose[Draft any](d dice, traits []trait[Draft]) (choices []choice) {
	for _, t := range traits {
		if d.chance(t.percent) {
			choices = append(choices, choice{t.name, d.Uint64()})
		}
	}
	return choices
}

func applyChoices[Draft any](draft Draft, traits []trait[Draft], choices []choice) {
	for _, c := range choices {
		i := slices.IndexFunc(traits, func(t trait[Draft]) bool { return t.name == c.trait })
		traits[i].apply(draft, dice{rand.New(rand.NewPCG(c.seed, 0))})
	}
}

func traitNames(choices []choice) (names []string) {
	for _, c := range choices {
		names = append(names, c.trait)
	}
	return names
}

// dice gives a trait its values.
type dice struct{ *rand.Rand }

func (d dice) chance(percent int) bool { return d.IntN(100) < percent }

func pick[T any](d dice, values ...T) T { return values[d.IntN(len(values))] }

// optional returns one of the values, or at times nil.
func optional[T any](d dice, values ...T) *T {
	if d.IntN(len(values)+1) == 0 {
		return nil
	}
	return new(pick(d, values...))
}

// some returns at least one of the values, in any order.
func some[T any](d dice, values ...T) []T {
	values = slices.Clone(values)
	d.Shuffle(len(values), func(i, j int) { values[i], values[j] = values[j], values[i] })
	return values[:1+d.IntN(min(len(values), 4))]
}

// subset returns at least one entry of a map.
func subset[V any](d dice, all map[string]V) map[string]V {
	part := map[string]V{}
	for _, key := range some(d, slices.Sorted(maps.Keys(all))...) {
		part[key] = all[key]
	}
	return part
}
