//! Rewrites the linked module so that Envoy compiles it in half the time.
//!
//! At each start, Envoy has V8 optimise every function. With no profile to go by, V8 inlines direct calls until each
//! function is about three times its size. That gains little, since LLVM has inlined what is worth it. V8 does not
//! inline a call through a table, so this turns direct calls into those. Each signature gets a table of its own type,
//! so that V8 need not check the callee at each call.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::error::Error;

use wasm_encoder::reencode::{self, Reencode};
use wasm_encoder::{
    CodeSection, ConstExpr, ElementSection, Elements, HeapType, Module, RefType, TableSection, TableType,
};
use wasmparser::{ElementSectionReader, FunctionBody, Operator, Parser, Payload, TableSectionReader, TypeRef};

type Reencoded<T> = Result<T, reencode::Error>;

pub fn rewrite(module: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
    let mut rewritten = Module::new();
    Rewriter::of(module)?.parse_core_module(&mut rewritten, Parser::new(0), module)?;
    Ok(rewritten.finish())
}

/// The callees of one signature.
struct Table {
    signature: u32,
    functions: Vec<u32>,
}

impl Table {
    fn element_type(&self) -> RefType {
        RefType { nullable: false, heap_type: HeapType::Concrete(self.signature) }
    }
}

#[derive(Default)]
struct Rewriter {
    /// The linker's own tables, which come before the new ones.
    first_table: u32,
    tables: Vec<Table>,
    /// For each function that is called directly: which of the new tables has it, and where.
    places: BTreeMap<u32, (usize, usize)>,
}

impl Rewriter {
    fn of(module: &[u8]) -> Result<Rewriter, Box<dyn Error>> {
        let (mut it, mut imported, mut signatures) = (Rewriter::default(), 0, Vec::new());
        for payload in Parser::new(0).parse_all(module) {
            match payload? {
                Payload::ImportSection(imports) => {
                    imported = imports.into_imports().flatten().filter(|it| matches!(it.ty, TypeRef::Func(_))).count();
                }
                Payload::FunctionSection(types) => signatures = types.into_iter().collect::<Result<_, _>>()?,
                Payload::TableSection(tables) => it.first_table = tables.count(),
                Payload::CodeSectionEntry(body) => {
                    for operator in body.get_operators_reader()? {
                        // Imported functions have the lowest numbers, and are left alone.
                        if let Operator::Call { function_index } = operator?
                            && let Some(own) = (function_index as usize).checked_sub(imported)
                        {
                            it.place(function_index, signatures[own]);
                        }
                    }
                }
                _ => {}
            }
        }
        if it.first_table == 0 { Err("the module has no table".into()) } else { Ok(it) }
    }

    fn place(&mut self, function: u32, signature: u32) {
        self.places.entry(function).or_insert_with(|| {
            let at = self.tables.iter().position(|it| it.signature == signature).unwrap_or_else(|| {
                self.tables.push(Table { signature, functions: Vec::new() });
                self.tables.len() - 1
            });
            self.tables[at].functions.push(function);
            (at, self.tables[at].functions.len() - 1)
        });
    }
}

impl Reencode for Rewriter {
    type Error = std::convert::Infallible;

    fn parse_table_section(&mut self, tables: &mut TableSection, section: TableSectionReader) -> Reencoded<()> {
        reencode::utils::parse_table_section(self, tables, section)?;
        for table in &self.tables {
            let (element_type, size) = (table.element_type(), table.functions.len() as u64);
            let kind = TableType { element_type, table64: false, minimum: size, maximum: Some(size), shared: false };
            tables.table_with_init(kind, &ConstExpr::ref_func(table.functions[0]));
        }
        Ok(())
    }

    fn parse_element_section(&mut self, elements: &mut ElementSection, section: ElementSectionReader) -> Reencoded<()> {
        reencode::utils::parse_element_section(self, elements, section)?;
        for (number, table) in (self.first_table..).zip(&self.tables) {
            let functions = Cow::from_iter(table.functions.iter().copied().map(ConstExpr::ref_func));
            elements.active(
                Some(number),
                &ConstExpr::i32_const(0),
                Elements::Expressions(table.element_type(), functions),
            );
        }
        Ok(())
    }

    fn parse_function_body(&mut self, code: &mut CodeSection, body: FunctionBody) -> Reencoded<()> {
        let mut function = self.new_function_with_parsed_locals(&body)?;
        for operator in body.get_operators_reader()? {
            match operator? {
                Operator::Call { function_index } if let Some(&(table, slot)) = self.places.get(&function_index) => {
                    let (signature, table) = (self.tables[table].signature, self.first_table + table as u32);
                    function.instructions().i32_const(slot as i32).call_indirect(table, signature);
                }
                other => _ = function.instruction(&self.instruction(other)?),
            }
        }
        code.function(&function);
        Ok(())
    }
}
