/* Numbers a batch of events, and gives each only the steps that it needs: see
 * sandtrail_runner/recording/sieve.py. */
#include "native.h"

#define MAX_SLOTS 128

struct sieve {
	Ref sieve, sandbox, batch, classes, plans, watched, take_slowly;
	int64_t max_time_ns;
	/* The slots that a plan knows nothing of, and what they hold in an event that needs no more. */
	ssize_t offsets[MAX_SLOTS];
	Ref defaults[MAX_SLOTS];
	size_t count;
};

static Ref in_slot(Ref event, ssize_t offset)
{
	return *(Ref *)((char *)event + offset);
}

static void learn_the_other_fields(struct sieve *sieve)
{
	Ref names = ATTRIBUTE(sieve->sieve, "other_fields"), blank = CALL(class_of(Event), TEXT(""), number(0));
	for (; is_a(blank, Event) && (ssize_t)sieve->count < size_of(names); sieve->count++) {
		ssize_t offset = offset_of(Event, word(item(names, sieve->count)));
		if (!offset || sieve->count == MAX_SLOTS) {
			PyErr_Format(PyExc_TypeError, "an event's fields cannot be found; install Sandtrail again");
			return;
		}
		sieve->offsets[sieve->count] = offset;
		sieve->defaults[sieve->count] = in_slot(blank, offset);
	}
}

/* False if the name needs cleaning. No name has no class. */
static bool classify(struct sieve *sieve, Ref name, Ref *class)
{
	*class = name ? look_up(sieve->classes, name) ?: METHOD(sieve->sieve, "classify", name) : NULL;
	return *class || !name;
}

static Ref plan_for(struct sieve *sieve, Ref event)
{
	Ref path = get(event, Event_path), exe = get(event, Event_exe), of_path, of_target, ignored;
	if (!path)
		return NULL;
	for (size_t i = 0; i < sieve->count; i++)
		if (in_slot(event, sieve->offsets[i]) != sieve->defaults[i])
			return NULL;
	Ref time_ns = get(event, Event_time_ns);
	int overflows = 0;
	int64_t time = time_ns ? PyLong_AsLongLongAndOverflow(time_ns, &overflows) : -1;
	if (time < 0 || time >= sieve->max_time_ns || !classify(sieve, path, &of_path) ||
	    !classify(sieve, get(event, Event_target), &of_target) || !classify(sieve, exe, &ignored) ||
	    !classify(sieve, get(event, Event_via), &ignored))
		return NULL;
	Ref is_watched = BOOL(is_member(sieve->watched, path));
	Ref key = TUPLE(of_path, of_target, is_watched, exe, get(event, Event_kind), get(event, Event_access),
			get(event, Event_error), get(event, Event_created), get(event, Event_operation),
			get(event, Event_directory), get(event, Event_routine));
	Ref plan = look_up(sieve->plans, key);
	if (!plan && !has(sieve->plans, key))
		store(sieve->plans, key, plan = METHOD(sieve->sieve, "plan_for", event, of_path, is_watched));
	return plan;
}

void sift(Ref object, Ref events)
{
	struct sieve sieve = {
		object,
		.sandbox = ATTRIBUTE(object, "sandbox"),
		.batch = ATTRIBUTE(object, "batch"),
		.classes = ATTRIBUTE(object, "classes"),
		.plans = ATTRIBUTE(object, "plans"),
		.watched = ATTRIBUTE(object, "watched"),
		.take_slowly = ATTRIBUTE(object, "take_slowly"),
		.max_time_ns = value_of(ATTRIBUTE(object, "max_time_ns")),
	};
	learn_the_other_fields(&sieve);
	for (ssize_t i = 0; i < size_of(events); i++) {
		size_t before = mark();
		Ref event = item(events, i), arguments = TUPLE(event), plan = plan_for(&sieve, event);
		Ref seq = number(value_of(ATTRIBUTE(sieve.sandbox, "events")) + 1);
		set(event, Event_seq, seq);
		set_attribute(sieve.sandbox, TEXT("events"), seq);
		if (plan)
			append(sieve.batch, event);
		else
			call(sieve.take_slowly, arguments);
		for (ssize_t step = 0; step < size_of(plan); step++)
			call(item(plan, step), arguments);
		release(before);
	}
}
