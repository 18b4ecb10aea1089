# Compiles a project's scripts in Godot 3, which runs none of a script until an object is made from it.
extends SceneTree

var plan = ConfigFile.new()
var kept = []
var autoloads = {}
var sources = {}


# Answers with a script's constants, as an object made from it would.
class Constants:
	extends Node
	var source_of_constants

	func _get(name):
		return source_of_constants.get_script_constant_map().get(name)


func _initialize():
	plan.load("res://.harness/plan.cfg")
	var resources = plan.get_value("plan", "resources")
	for path in resources:
		var type = resources[path]
		var can_make = ClassDB.class_exists(type) and ClassDB.is_parent_class(type, "Resource") and ClassDB.can_instance(type)
		kept.append(ClassDB.instance(type) if can_make else Resource.new())
		kept.back().take_over_path(path)

	# The parser takes an autoload's type from its node. A script that is attached while broken is never started.
	var paths = plan.get_value("plan", "autoloads")
	for name in paths:
		ProjectSettings.set_setting("autoload/" + name, "*" + paths[name])
		if not paths[name] in autoloads:
			autoloads[paths[name]] = broken_script(paths[name])
		root.get_node(name).set_script(autoloads[paths[name]])
	var failed = compile_all(plan.get_value("plan", "scripts"), "harness begins ")

	# Such a node has no constants, so what failed gets another try with one that has.
	for name in paths:
		root.get_node(name).set_script(Constants)
		root.get_node(name).source_of_constants = autoloads[paths[name]]
	while failed:
		var still_failed = compile_all(failed, "harness retries ")
		failed = still_failed if still_failed.size() < failed.size() else []
	quit()


func compile_all(paths, announcement):
	var failed = []
	for path in paths:
		printerr(announcement, path)
		var is_loaded = compile(path)
		printerr("harness loaded " if is_loaded else "harness failed ", path)
		if not is_loaded:
			failed.append(path)
	return failed


# A broken script loads too.
func compile(path):
	var script = load(path)
	if script == null:
		return false
	if path in sources:
		script.source_code = sources[path]
	kept.append(script)
	return script.can_instance() or script.reload() == OK


# Loads the path with other text in its file, since only a script that was loaded knows its path.
func broken_script(path):
	var file = File.new()
	file.open(path, File.READ)
	sources[path] = file.get_as_text()
	file.open(path, File.WRITE)
	file.store_string("(")
	file.close()
	return load(path)
