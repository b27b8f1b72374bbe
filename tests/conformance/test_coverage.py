"""The suite has a case for each situation of TensorFlow's modular_filesystem_test.cc."""

import dataclasses

from tests.conformance.planting import all_bugs
from tfvfs.conformance._cases import CASES
from tfvfs.conformance._claims import CAPABILITIES, METHODS, USES
from tfvfs.conformance._evidence import cases_for
from tfvfs.filesystems import BufferBody, Capabilities, Driver, Reader, Writer

# Each line: the name of TensorFlow's test without "Test", and our case for that situation.
TENSORFLOW = """
TranslateName translate_name/cleans
CreateFile new_writable_file/creates_an_empty_file
CreateFileNonExisting new_writable_file/missing_parent
CreateFileExistingDir new_writable_file/directory
CreateFilePathIsInvalid new_writable_file/under_a_file
AppendFile new_appendable_file/creates
AppendFileNonExisting new_appendable_file/missing_parent
AppendFileExistingDir new_appendable_file/directory
CreateThenAppendFile new_appendable_file/keeps_the_content
AppendFilePathIsInvalid new_appendable_file/under_a_file
ReadFile new_random_access_file/missing
ReadFileNonExisting new_random_access_file/missing_parent
ReadFileExistingDir new_random_access_file/directory
CreateThenReadFile read/whole_file
ReadFilePathIsInvalid new_random_access_file/under_a_file
CreateMemoryRegion new_read_only_memory_region/missing
CreateMemoryRegionNonExisting new_read_only_memory_region/missing_parent
CreateMemoryRegionExistingDir new_read_only_memory_region/directory
CreateMemoryRegionFromEmptyFile new_read_only_memory_region/empty_file
CreateMemoryRegionFromFile new_read_only_memory_region/content
CreateMemoryRegionFromFilePathIsInvalid new_read_only_memory_region/under_a_file
CreateDir create_dir/creates
CreateDirNoParent create_dir/missing_parent
CreateDirWhichIsFile create_dir/file
CreateDirTwice create_dir/directory
CreateDirPathIsInvalid create_dir/under_a_file
RecursivelyCreateDir recursively_create_dir/every_level
RecursivelyCreateDirInATree recursively_create_dir/existing_levels
RecursivelyCreateDirWhichIsFile recursively_create_dir/file
RecursivelyCreateDirTwice recursively_create_dir/existing_levels
RecursivelyCreateDirPathIsInvalid recursively_create_dir/under_a_file
RecursivelyCreateDirFromNestedDir recursively_create_dir/existing_levels
RecursivelyCreateDirFromNestedFile recursively_create_dir/far_under_a_file
DeleteFile delete_file/deletes_one_file
DeleteFileFromDirectory delete_file/last_in_a_directory
DeleteFileDoesNotExist delete_file/missing
DeleteFileWhichIsDirectory delete_file/directory
DeleteFilePathIsInvalid delete_file/under_a_file
DeleteDirectory delete_dir/removes
DeleteDirectoryFromDirectory delete_dir/removes
DeleteDirectoryDoesNotExist delete_dir/missing
DeleteDirectoryNotEmpty delete_dir/full_directory
DeleteDirectoryWhichIsFile delete_dir/file
DeleteDirectoryPathIsInvalid delete_dir/under_a_file
DeleteRecursivelyEmpty delete_recursively/leaves
DeleteRecursivelyNotEmpty delete_recursively/tree
DeleteRecursivelyDoesNotExist delete_recursively/missing
DeleteRecursivelyAFile delete_recursively/leaves
DeleteRecursivelyPathIsInvalid delete_recursively/under_a_file
DeleteRecursivelyANestedDir delete_recursively/spares_the_rest
DeleteRecursivelyANestedFile delete_recursively/leaves
RenameFile rename_file/moves
RenameFileOverwrite rename_file/over_a_file
RenameFileSourceNotFound rename_file/source_missing
RenameFileDestinationParentNotFound rename_file/target_missing_parent
RenameFileSourceIsDirectory rename_file/source_directory
RenameFileTargetIsDirectory rename_file/target_directory
RenameFileSourcePathIsInvalid rename_file/source_under_a_file
RenameFileTargetPathIsInvalid rename_file/target_under_a_file
RenameFileCompareContents rename_file/moves
CopyFile copy_file/copies
CopyFileOverwrite copy_file/replaces
CopyFileSourceNotFound copy_file/source_missing
CopyFileSourceIsDirectory copy_file/source_directory
CopyFileTargetIsDirectory copy_file/target_directory
CopyFileSourcePathIsInvalid copy_file/source_under_a_file
CopyFileTargetPathIsInvalid copy_file/target_under_a_file
CopyFileCompareContents copy_file/copies
FileExists path_exists/present
FileExistsButIsDirectory path_exists/present
FileExistsNotFound path_exists/absent
FileExistsPathIsInvalid path_exists/absent
FilesExist paths_exist/each_in_order
FilesExistAllFailureModes paths_exist/each_in_order
FilesExistsNoFiles paths_exist/each_in_order
StatEmptyFile stat/files
StatNonEmptyFile stat/files
StatDirectory stat/directories
StatNotFound stat/missing
StatPathIsInvalid stat/under_a_file
IsDirectory is_directory/either_kind
IsDirectoryFile is_directory/either_kind
IsDirectoryNotFound is_directory/missing
IsDirectoryPathIsInvalid is_directory/under_a_file
GetFileSizeEmptyFile get_file_size/counts_bytes
GetFileSizeNonEmptyFile get_file_size/counts_bytes
GetFileSizeDirectory get_file_size/directory
GetFileSizeNotFound get_file_size/missing
GetFileSizePathIsInvalid get_file_size/under_a_file
GetChildren get_children/files_and_directories
GetChildrenEmpty get_children/empty
GetChildrenOfFile get_children/file
GetChildrenPathNotFound get_children/missing
GetChildrenPathIsInvalid get_children/under_a_file
GetMatchingPaths get_matching_paths/wildcards
GetMatchingPathsEmptyFileSystem get_matching_paths/no_match
GetMatchingPathsEmptyPattern get_matching_paths/literal
GetMatchingPathsLiteralMatch get_matching_paths/literal
GetMatchingPathsNoMatch get_matching_paths/no_match
AppendAndTell write/tell
Close write/close
RoundTrip new_writable_file/round_trip
RoundTripWithAppendableFile new_appendable_file/keeps_the_content
ReadOutOfRange read/past_the_end
"""


def test_each_of_tensorflows_104_situations_has_a_case_that_no_driver_that_writes_can_skip():
    mapping = dict(line.split() for line in TENSORFLOW.strip().splitlines())
    assert len(mapping) == 104
    always_run = {case.name for case in CASES if set(case.needs) <= {"writes", "empty_directories"}}
    assert set(mapping.values()) - always_run == set()


def test_each_case_has_a_name_of_its_own():
    assert len({case.name for case in CASES}) == len(CASES)


def test_each_freshness_rule_has_a_case():
    rules = {case.rule.partition(":")[0] for case in CASES}
    assert rules >= {f"Freshness {number}" for number in range(1, 7)}


def methods(kind):
    return {name for name in vars(kind) if name[0] != "_" and callable(getattr(kind, name))}


REQUIRED = {"stat", "list", "read", "open_write", "delete", "make_dir", "remove_dir"}


def test_the_report_speaks_of_each_capability_and_optional_method():
    assert set(CAPABILITIES) == {field.name for field in dataclasses.fields(Capabilities)}
    assert set(METHODS) == methods(Driver) - REQUIRED
    patterns = [*CAPABILITIES.values(), *METHODS.values(), *(use.cases for use in USES)]
    assert [one for several in patterns for one in several if not cases_for((one,))] == []


def test_each_capability_and_optional_method_has_a_bug_that_one_of_its_cases_finds():
    proofs = {name: cases_for(cases, name) for name, cases in (CAPABILITIES | METHODS).items()}
    shown = {name for bug in all_bugs() for name in bug.breaks if bug.case in proofs.get(name, ())}
    assert set(proofs) - shown == set()


def test_each_other_method_of_the_interface_has_a_planted_bug():
    wanted = REQUIRED | {"head", "list_objects", "get", "put"}
    for kind in (Reader, Writer, BufferBody):
        wanted |= {f"{kind.__name__}.{name}" for name in methods(kind)}
    assert wanted - {name for bug in all_bugs() for name in bug.breaks} == set()


def test_each_job_has_a_planted_bug():
    assert set(cases_for(("jobs/*",))) - {bug.case for bug in all_bugs()} == set()
